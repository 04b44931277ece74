import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from hpcnas.data import DataOptions, from_arrays, open_dataset
from hpcnas.errors import InputError

LABELS = np.repeat([0, 1, 2], [700, 200, 100])


def counts(data, indices):
    return np.bincount(data.labels[indices], minlength=len(data.class_names)).tolist()


def test_splits_are_stratified_and_disjoint(noise):
    data = from_arrays(noise(1000, 4, 4), LABELS)
    assert counts(data, data.val) == counts(data, data.test) == [70, 20, 10]
    assert sorted([*data.train, *data.val, *data.test]) == list(range(1000))
    assert data.imbalanced
    assert "90 images of '2'" in data.notes[0]


@pytest.mark.parametrize("seed", range(10))
def test_one_more_pair_of_copies_moves_few_test_images(noise, seed):
    images, options = noise(1000, 4, 4), DataOptions(split_seed=seed)
    before = from_arrays(images, LABELS, options=options).test
    images[seed + 10] = images[seed]
    assert len(np.setdiff1d(before, from_arrays(images, LABELS, options=options).test)) <= 3


def test_sizes_and_seed(noise):
    images = noise(1000, 4, 4)
    usual = from_arrays(images, LABELS)
    small = from_arrays(images, LABELS, options=DataOptions(val_size=50, train_size=200))
    assert (counts(small, small.train), counts(small, small.val)) == ([140, 40, 20], [35, 10, 5])
    assert_array_equal(small.test, usual.test)
    other = from_arrays(images, LABELS, options=DataOptions(split_seed=1))
    assert set(other.val) != set(usual.val)
    assert len({usual.fingerprint, small.fingerprint, other.fingerprint}) == 3
    assert usual.folder == small.folder == other.folder


@pytest.mark.parametrize(
    "options",
    [
        {"val_size": 0},
        {"val_size": 900},
        {"train_size": 2},
        {"train_size": 801},
        {"test_size": 0},
        {"test_size": 998},
    ],
)
def test_impossible_options(noise, options):
    with pytest.raises(InputError, match="Ask for"):
        from_arrays(noise(1000, 4, 4), LABELS, options=DataOptions(**options))


def test_reopening_gives_the_same_data(noise):
    data = from_arrays(noise(1000, 4, 4), LABELS, options=DataOptions((5, 6), 30, 300, 7))
    again = open_dataset(str(data.folder), data.options)
    assert (again.options, again.fingerprint, again.notes) == (data.options, data.fingerprint, data.notes)
    assert_array_equal(again.train, data.train)
    assert isinstance(again.images, np.memmap) and not again.images.flags.writeable


def test_rare_classes_go_to_training_then_validation(noise):
    data = from_arrays(noise(106, 4, 4), np.repeat([0, 1, 2, 3], [100, 3, 2, 1]))
    assert [counts(data, split)[1:] for split in (data.train, data.val, data.test)] == [
        [1, 1, 1],
        [1, 1, 0],
        [1, 0, 0],
    ]
    assert "No validation images for the classes '3': too few" in "\n".join(data.notes)


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_groups_stay_on_one_side(noise, mixed, seed):
    random = np.random.default_rng(seed)
    groups = random.integers(0, 100, 1000)
    labels = random.permutation(LABELS) if mixed else LABELS[groups * 10]
    data = from_arrays(noise(1000, 4, 4), labels, groups=[f"patient {group}" for group in groups])
    sides = [set(groups[split]) for split in (data.train, data.val, data.test)]
    assert sum(map(len, sides)) == len(set(groups))
    assert abs(len(data.val) - 100) <= 10 and min(counts(data, data.val)) > 0
    for train, val in data.folds(5):
        assert not set(groups[train]) & set(groups[val])
        assert min(counts(data, val)) > 0


def test_folds_cover_training_and_validation_once(noise):
    data = from_arrays(noise(1000, 4, 4), LABELS)
    pool = sorted([*data.train, *data.val])
    folds = data.folds(5)
    assert sorted(np.concatenate([val for _, val in folds])) == pool
    for train, val in folds:
        assert sorted([*train, *val]) == pool
        assert counts(data, val) == [126, 36, 18]
    with pytest.raises(InputError, match="folds"):
        data.folds(1)


def test_statistics_come_from_training_images(noise):
    images = noise(40, 4, 4, 3)
    images[..., 2] = 9
    labels = np.arange(40) % 2
    data = from_arrays(images, labels, test=(np.full_like(images, 255), labels))
    train = data.images[data.train]
    assert_allclose(data.scaling().mean, train.mean(axis=(0, 1, 2)))
    assert_allclose(data.scaling().std, [*train.std(axis=(0, 1, 2))[:2], 1])
    assert not data.imbalanced


def test_copies_across_splits_are_reported(noise):
    images, val, test = noise(3, 20, 4, 4)
    test[:3] = images[:3]
    labels = np.arange(20) % 2
    data = from_arrays(images, labels, val=(val, labels), test=(test, labels))
    assert "Test images with a copy among the training or validation images: 3 of 20." in data.notes


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("sizes", [(700, 75, 75, 75, 75), (400, 300, 75, 75, 75, 75)])
def test_large_groups_train(noise, sizes, seed):
    random = np.random.default_rng(seed)
    order = random.permutation(len(sizes))
    groups = np.repeat(order, np.array(sizes)[order])
    data = from_arrays(noise(1000, 4, 4), random.permutation(LABELS), groups=groups)
    assert (len(data.train), len(data.val), len(data.test)) == (850, 75, 75)
    if sizes[0] == 700:
        assert [len(val) for _, val in data.folds(3)] == [75, 75, 75]


@pytest.mark.parametrize("seed", range(4))
def test_splits_and_folds_of_unequal_groups_are_balanced(noise, seed):
    random = np.random.default_rng(seed)
    groups = np.repeat(np.arange(300), random.zipf(1.7, 300).clip(1, 40))
    data = from_arrays(noise(len(groups), 4, 4), groups % 3, groups=groups)
    for split in (data.val, data.test):
        assert_allclose(counts(data, split), np.bincount(groups % 3) / 10, atol=25)
    folds = np.array([counts(data, val) for _, val in data.folds(5)])
    assert np.ptp(folds, axis=0).max() <= 1


@pytest.mark.parametrize("seed", range(6))
def test_single_images_make_up_the_exact_sizes(noise, seed):
    groups = np.where(np.arange(1000) % 4 == 1, np.arange(1000) - 1, np.arange(1000))
    data = from_arrays(noise(1000, 4, 4), LABELS, groups=groups, options=DataOptions(split_seed=seed))
    assert counts(data, data.val) == counts(data, data.test) == [70, 20, 10]


def test_copies_join_the_users_groups(noise):
    images, groups = noise(400, 4, 4), np.arange(400) // 4
    images[4::8] = images[::8]
    data = from_arrays(images, groups // 2 % 2, groups=[f"patient {group}" for group in groups])
    assert_array_equal(data.groups, np.arange(400) // 8 * 8)
    assert [row["group"] for row in data.split_rows()] == [f"patient {group}" for group in groups]


def test_the_test_size_draws_or_thins(noise):
    images, options = noise(1000, 4, 4), DataOptions(test_size=50)
    drawn = from_arrays(images, LABELS, options=options)
    assert (counts(drawn, drawn.test), len(drawn.train)) == ([35, 10, 5], 850)
    thinned = from_arrays(images, LABELS, test=(noise(1000, 4, 4), LABELS), options=options)
    assert (counts(thinned, thinned.test), len(thinned.train)) == ([35, 10, 5], 900)
    rows = list(thinned.split_rows())
    assert len(rows) == 1050
    assert [row["file"] for row in rows if row["split"] == "test"] == list(thinned.test - 1000)


def test_a_sample_is_stratified_whatever_the_order(noise):
    data = from_arrays(noise(1001, 4, 4), np.r_[np.arange(1000) % 2, 2])
    sample = data.sample(np.arange(1001), 101)
    assert counts(data, sample) == [50, 50, 1] and (np.diff(sample) > 0).all()
    assert_array_equal(data.sample(np.arange(1001)[::-1], 101), sample)
    assert_array_equal(data.sample(data.val, 5000), data.val)
