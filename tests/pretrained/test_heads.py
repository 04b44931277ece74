import numpy as np
import pytest
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel

from hpcnas.pretrained import heads


def examples(images, features):
    random = np.random.default_rng(features)
    labels = np.arange(images) % 3
    x = 5 + random.normal(size=(images, features)) + np.eye(3, features)[labels] * 3
    x[:, 4:] *= 100
    return heads.Examples(np.float32(x), labels, np.array([0.5, 1, 1.5])[labels], 3, [4, features - 4])


@pytest.mark.parametrize("features", [10, 60])
def test_the_closed_form_is_what_refitting_without_each_group_gives(features):
    own, groups = examples(30, features), np.arange(30) % 22
    x, targets = own.standardised()[0], own.targets()
    penalty, outputs = list(heads.held_out(own, groups))[2]
    for left_out in (groups == group for group in range(22)):
        model = Ridge(penalty).fit(x[~left_out], targets[~left_out], own.weights[~left_out])
        np.testing.assert_allclose(outputs[left_out], model.predict(x[left_out]), atol=2e-3)


@pytest.mark.parametrize("features", [10, 60])
def test_the_output_layer_takes_the_features_as_they_are(features):
    own = examples(30, features)
    kernel, bias = heads.fit(own, 0.1, gain=7)
    x = own.standardised()[0]
    expected = 7 * Ridge(0.1).fit(x, own.targets(), own.weights).predict(x)
    np.testing.assert_allclose(own.features @ kernel + bias, expected, atol=2e-3)


def test_copies_do_not_vouch_for_each_other_and_seen_images_are_not_scored():
    random = np.random.default_rng(0)
    x, labels = np.tile(random.normal(size=(100, 200)), (2, 1)), np.tile(random.integers(2, size=100), 2)
    own, seen = heads.Examples(np.float32(x), labels, np.ones(200), 2, [200]), np.arange(200) % 100 < 20
    found = heads.cross_validate(own, np.arange(200) % 100, seen)
    assert (found.scored == ~seen).all() and np.mean(found.logits.argmax(1) == labels[~seen]) < 0.7


def test_fourier_features_approximate_a_gaussian_kernel():
    own = examples(40, 300)
    x, found = own.standardised()[0], heads.draw_fourier(own, 8192, seed=1).apply(own.features)
    np.testing.assert_allclose(found @ found.T / 4096, rbf_kernel(x, gamma=0.7), atol=0.05)


def test_fourier_features_separate_what_no_linear_head_can():
    x = np.float32(np.random.default_rng(0).normal(3, size=(300, 2)))
    linear = heads.Examples(x, np.int64((x[:, 0] > 3) ^ (x[:, 1] > 3)), np.ones(300), 2, [2])
    fourier = linear._replace(features=heads.draw_fourier(linear, 600, seed=0).apply(x), widths=[600])
    found = (heads.cross_validate(own, np.arange(300), np.zeros(300, bool)) for own in (linear, fourier))
    without, with_them = (np.mean(own.logits.argmax(1) == linear.labels) for own in found)
    assert without < 0.7 and with_them > 0.9


def test_features_that_are_constant_but_for_rounding_get_no_weight():
    own = examples(30, 10)
    own.features[:, :4] = 3 + 1e-7 * own.features[:, :4]
    assert not heads.fit(own, 0.1, gain=7)[0][:4].any()


def test_images_of_a_single_group_are_still_cross_validated():
    own = examples(90, 10)
    found = heads.cross_validate(own, np.zeros(90, int), np.zeros(90, bool))
    assert np.mean(found.logits.argmax(1) == own.labels) > 0.85
