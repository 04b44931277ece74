from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

from benchmarks.copies import CHANGES, as_bytes, jpeg
from hpcnas.data import DataOptions, duplicates, from_arrays, groups, prepare, thumbnails
from hpcnas.errors import InputError


def photographs(count, seed=0, side=32):
    """Makes smooth colour images, each unlike the others."""
    coarse = np.random.default_rng(seed).integers(0, 256, (count, 7, 7, 3), np.uint8)
    return np.array([Image.fromarray(image).resize((side, side)) for image in coarse])


def stripes(count, seed=0):
    """Makes small noisy images whose class, the index modulo 3, is the direction of their stripes."""
    y, x = np.mgrid[:16, :16]
    patterns = np.array([y, x, x + y])[np.arange(count) % 3, ..., None] // 2 % 2
    return as_bytes(127 * (patterns + np.random.default_rng(seed).random((count, 16, 16, 3))))


def copies_in(images, labels=None):
    labels = np.arange(len(images)) % 2 if labels is None else labels
    return duplicates.read(from_arrays(images, labels).folder)


def copies_in_deep(images):
    """Works on the array itself, so that it does not depend on how the cache stores deep pixels."""
    everyone = np.arange(len(images))
    return duplicates.find(images, everyone % 2, everyone, thumbnails.signatures(images, everyone))


def assert_never_divided(data, originals):
    sides = [set(originals[split]) for split in (data.train, data.val, data.test)]
    assert sum(map(len, sides)) == len(set(originals))
    assert not any(set(originals[train]) & set(originals[val]) for train, val in data.folds(3))
    assert not len(data.leaked_val) and not len(data.leaked_test)


@pytest.mark.parametrize("seed", range(3))
def test_no_split_or_fold_separates_copies(seed):
    random = np.random.default_rng(seed)
    images, changes = photographs(150, seed), list(CHANGES.values())
    sources = random.integers(0, 150, 300)
    copies = [changes[random.integers(len(changes))](images[source]) for source in sources]
    order = random.permutation(450)
    originals = np.r_[:150, sources][order]
    data = from_arrays(np.r_[images, copies][order], originals % 3, options=DataOptions(split_seed=seed))
    assert_array_equal(data.groups, groups.by_value(originals))
    assert_never_divided(data, originals)


@pytest.mark.parametrize("change", ["identical", "jpeg", "turned", "brighter"])
@pytest.mark.parametrize("shape", [(16, 16), (32, 32, 3)])
def test_noise_saved_three_times(noise, change, shape):
    images = noise(100, *shape)
    thrice = np.r_[images, list(map(CHANGES[change], images)), images[:, ::-1]]
    assert_array_equal(copies_in(thrice), np.arange(300) % 100)


@pytest.mark.parametrize("count", [30, 300])
def test_compressed_copies_are_found_among_images_with_one_pattern(count):
    images = stripes(count)
    copies = [jpeg(change(image)) for change in (np.copy, np.fliplr, CHANGES["darker"]) for image in images]
    assert_array_equal(copies_in(np.array(copies), np.arange(3 * count) % 3), np.arange(3 * count) % count)


@pytest.mark.parametrize("count", [9, 15, 24, 30, 90])
def test_small_classes_with_one_pattern_stay_apart(count):
    for seed in range(3):
        assert_array_equal(copies_in(stripes(count, seed), np.arange(count) % 3), np.arange(count))


def test_sets_of_hundreds_of_copies():
    random, originals = np.random.default_rng(0), np.arange(2000) % 10
    frames = photographs(10)[originals] * random.uniform(0.7, 1.1, (2000, 1, 1, 1))
    assert_array_equal(copies_in(as_bytes(frames + random.normal(0, 3, frames.shape))), originals)


def test_large_sets_of_copies():
    images = photographs(20)
    turned = [np.rot90(side, turns, (1, 2)) for side in (images, images[:, ::-1]) for turns in range(4)]
    toned = [as_bytes(255 * (part / 255) ** gamma) for part in turned for gamma in (0.8, 0.9, 1, 1.2)]
    assert_array_equal(copies_in(np.concatenate(toned)), np.arange(640) % 20)


def test_similar_clothes_stay_apart_and_their_copies_are_found():
    sample = prepare("sample")
    sizes = np.bincount(sample.groups)
    assert sizes.max() <= 6 and sizes[sizes > 1].sum() < 70
    images, labels = sample.images[sample.train, ..., 0], sample.labels[sample.train]
    planted = [change(image) for change, image in zip(list(CHANGES.values()) * 30, images, strict=False)]
    found = copies_in(np.r_[images, planted], np.r_[labels, labels[: len(planted)]])
    assert np.mean(found[len(images) :] == found[: len(planted)]) > 0.97


def similar_images(kind, count):
    """Returns images that look much alike but are no copies, and their labels."""
    random, labels = np.random.default_rng(0), np.arange(count) % 2
    grain = random.normal(0, 2, (count, 32, 32, 3))
    if kind == "one pattern a class":
        return as_bytes(photographs(2)[labels] + grain), labels
    if kind == "the class is the brightness":
        return as_bytes(photographs(1) * (0.5 + 0.4 * labels[:, None, None, None]) + grain), labels
    if kind == "each photograph dark and bright":
        return as_bytes(
            photographs(count // 2).repeat(2, 0) * (0.6 + 0.3 * labels[:, None, None, None])
        ), labels
    if kind == "each photograph facing left and right":
        return np.array(
            [side for image in photographs(count // 2) for side in (image, image[:, ::-1])]
        ), labels
    if kind == "blank":
        return np.zeros((count, 8, 8), np.uint8) + as_bytes(labels * 99)[:, None, None], labels
    if kind == "a hot pixel":
        images = as_bytes(grain[:, :12, :12, 0] * labels[:, None, None])
        images[np.arange(count), *np.divmod(np.arange(count) // 2 % 144, 12)] = 255
        images[:, 0, 0] = np.arange(count) // 288  # or the noiseless ones would be identical
        return images, labels
    assert kind == "spectra on one baseline"
    baseline = 120 + 80 * np.sin(np.arange(1024) / 150)
    return as_bytes(baseline + random.normal(0, 3, (count, 1024)))[:, None], labels


@pytest.mark.parametrize("count", [40, 600])
@pytest.mark.parametrize(
    "kind",
    [
        "one pattern a class",
        "the class is the brightness",
        "each photograph dark and bright",
        "each photograph facing left and right",
        "blank",
        "a hot pixel",
        "spectra on one baseline",
    ],
)
def test_similar_images_stay_apart(kind, count):
    assert_array_equal(copies_in(*similar_images(kind, count)), np.arange(count))


@pytest.mark.parametrize("count", [40, 600])
def test_copies_are_found_among_spectra_on_one_baseline(count):
    spectra, _ = similar_images("spectra on one baseline", count)
    spectra = spectra[..., None].astype(np.float32)
    found = copies_in_deep(np.r_[spectra, 1.5 * spectra[:20] + 7])
    assert_array_equal(found, np.r_[:count, :20])


def simple_images(kind, labels, random):
    """Returns images of so few kinds that some are all but the same by chance."""
    count, time = len(labels), np.linspace(0, 1, 200)
    if kind == "texts":
        letters = random.integers(0, 27, (count, 18))
        letters[:, :12] = letters[0, :12]
        return 255 * np.eye(27)[letters]
    if kind == "waves":
        phases = random.uniform(0, 7, (count, 1, 1))
        return 128 + 100 * np.sin((20 + 10 * labels[:, None, None]) * time + phases)
    if kind == "peaks":
        centres = random.normal(0.3 + 0.4 * labels, 0.05)[:, None, None]
        return 200 * np.exp(-np.square((time - centres) / 0.05))
    offsets = np.abs(np.mgrid[:24, :24] - random.integers(8, 16, (count, 2, 1, 1)))
    radii = np.where(labels[:, None, None], offsets.max(axis=1), np.hypot(*offsets.swapaxes(0, 1)))
    return 200 * (radii < random.integers(3, 8, (count, 1, 1)))


@pytest.mark.parametrize("noise_level", [0, 4])
@pytest.mark.parametrize("kind", ["texts", "waves", "peaks", "discs and squares"])
def test_simple_images_make_no_large_group(kind, noise_level):
    random, labels = np.random.default_rng(noise_level), np.arange(1500) % 2
    images = simple_images(kind, labels, random)
    data = from_arrays(as_bytes(images + random.normal(0, noise_level, images.shape)), labels)
    assert np.bincount(data.groups).max() <= duplicates.MOST_COPIES
    assert abs(len(data.val) - 150) <= 30 and abs(len(data.test) - 150) <= 30


@pytest.mark.parametrize(("kind", "count"), [("fixed", 12), ("fixed", 24), ("moving", 300)])
def test_one_shape_with_noise_of_its_own_is_no_copy(kind, count):
    random, labels = np.random.default_rng(0), np.arange(count) % 3
    images = random.normal(40, 3, (count, 32, 32))
    for image, label, shift in zip(images, labels, random.integers(0, 12, count), strict=True):
        left = 8 + shift * (kind == "moving")
        image[8 * label : 8 * label + 10, left : left + 12] += 160
    data = from_arrays(as_bytes(images), labels)
    assert len(set(data.groups.tolist())) >= 0.9 * count


def test_repeated_blank_images_stay_together_unless_they_are_much_of_their_class():
    shades = np.r_[np.arange(120) % 40 + 1, np.zeros(60)]
    images = np.zeros((180, 8, 8), np.uint8) + as_bytes(shades)[:, None, None]
    assert_array_equal(copies_in(images), np.r_[np.arange(120) % 40, 120:180])


def test_a_chain_builds_no_giant_group():
    scenes = photographs(31).astype(float)
    fades = [start + (end - start) * step / 30 for start, end in pairwise(scenes) for step in range(30)]
    assert np.bincount(copies_in(as_bytes(fades), np.arange(900) // 450)).max() <= duplicates.MOST_COPIES


@pytest.mark.parametrize("shape", [(20, 20, 1), (1, 1024, 1), (9, 9, 200), (1, 1, 120), (12, 40, 2)])
@pytest.mark.parametrize("missing", [np.nan, -9999, -3.4e38, np.inf])
def test_deep_images_with_missing_values(shape, missing):
    images = np.random.default_rng(0).normal(1000, 5, (60, *shape)).astype(np.float32)
    images = np.r_[images, 1.1 * images[:, :, ::-1]]
    images.reshape(120, -1)[:60, : images[0].size // 4] = missing
    images[60:][~np.isclose(images[:60, :, ::-1], 1000, rtol=0.1)] = missing
    assert_array_equal(copies_in_deep(images), np.arange(120) % 60)


def test_copies_with_different_labels_stay_together_with_a_note():
    images = photographs(60)
    data = from_arrays(np.r_[images, images[:2], [jpeg(images[2], 90)]], np.r_[np.arange(60) % 2, 1, 0, 1])
    assert_array_equal(data.groups, np.r_[:60, :3])
    assert "copy with a different label: 6." in "\n".join(data.notes)


@pytest.mark.parametrize(
    "name",
    [
        "photo{n}_jpg.rf.{copy:032x}.jpg",
        "cat_original_{n}.jpg_{copy:08x}-0000-0000-0000-000000000000.png",
        "scan{n}_aug{copy}.png",
    ],
)
def test_file_names_tell_of_copies(tmp_path, save, noise, name):
    for label in ("cat", "dog"):
        for n, copy in np.ndindex(10, 3):
            save(tmp_path / label / name.format(n=n, copy=copy), noise(8, 8))
    data = prepare(tmp_path)
    assert_never_divided(data, np.arange(60) // 3)
    rows = list(data.split_rows())
    assert [row["group"] for row in rows] == [f"copies {index // 3 + 1}" for index in range(60)]
    assert rows[0]["file"] == str(tmp_path / "cat" / name.format(n=0, copy=0))


def test_data_that_is_a_few_images_over_and_over_is_refused_unless_it_is_split():
    images, labels = photographs(2).repeat(30, 0), np.arange(60) // 30
    with pytest.raises(InputError, match=r"60 images are copies .* only 2 sets"):
        from_arrays(images, labels)
    data = from_arrays(images, labels, val=(images, labels), test=(images, labels))
    assert_array_equal(data.leaked_test, data.test)


def test_groups_that_all_share_an_image_are_refused():
    images = photographs(100)
    images[::10] = images[0]
    with pytest.raises(InputError, match="groups that share no image"):
        from_arrays(images, np.arange(100) % 2, groups=np.arange(100) // 10)


def test_a_given_split_is_kept_and_its_leaks_are_found():
    images, labels = photographs(160), np.arange(160) % 2
    val, test = images[100:130].copy(), images[130:].copy()
    val[:4], test[:2], test[10] = images[:4, :, ::-1], list(map(jpeg, images[4:6])), val[10]
    data = from_arrays(images[:100], labels[:100], val=(val, labels[:30]), test=(test, labels[:30]))
    assert (data.leaked_val.tolist(), data.leaked_test.tolist()) == ([100, 101, 102, 103], [130, 131, 140])


@pytest.mark.parametrize("given", ["val", "test"])
def test_the_split_that_is_drawn_beside_a_given_one_has_no_leaks(given):
    images, labels = photographs(100), np.arange(100) % 2
    data = from_arrays(
        np.r_[images, images[:, ::-1]], np.r_[labels, labels], **{given: (images[:50], labels[:50])}
    )
    drawn = data.leaked_test if given == "val" else data.leaked_val
    assert len(drawn) == 0 and len(data.leaked_val) + len(data.leaked_test) == 50


def test_format_1_divides_copies_as_it_did_and_finds_the_leaks():
    images, labels = photographs(100), np.arange(200) % 2
    options = DataOptions(format=1)
    data = from_arrays(np.r_[images, images[:, ::-1]], labels, options=options)
    assert_array_equal(data.test, from_arrays(photographs(200), labels, options=options).test)
    assert_array_equal(data.leaked_test, data.test[~np.isin((data.test + 100) % 200, data.test)])


def record(path, data, indices):
    path.write_bytes(data.record_of_training(indices))
    return DataOptions(trained_on=str(path))


@pytest.mark.parametrize("change", ["identical", "jpeg", "mirrored", "darker"])
def test_images_that_a_model_has_seen_are_never_held_out(tmp_path, change):
    images, labels = photographs(300), np.arange(300) % 2
    options = record(tmp_path / "first", from_arrays(images[:100], labels[:100]), np.arange(100))
    second = from_arrays(images[50:200], labels[:150], options=options)
    options = record(tmp_path / "second", second, np.arange(50, 150))

    order = np.random.default_rng(0).permutation(300)
    changed = np.array([CHANGES[change](image) for image in images[order]])
    data = from_arrays(changed, np.arange(300) % 3, options=options)
    assert_array_equal(data.seen, order < 200)
    assert len(data.val) == len(data.test) == 30
    assert order[np.concatenate([data.val, data.test, *(val for _, val in data.folds(3))])].min() >= 200

    given = from_arrays(images[220:], labels[220:], test=(images[190:220], labels[:30]), options=options)
    assert given.leaked_test.tolist() == list(range(80, 90))


def test_too_few_unseen_images_and_a_damaged_record_are_refused(tmp_path):
    images, labels = photographs(100), np.arange(100) % 2
    options = record(tmp_path / "record", from_arrays(images, labels), np.arange(95))
    assert (tmp_path / "record").stat().st_size < 120 * 95
    with pytest.raises(InputError, match="saved model was not trained or validated on, and 5 are left"):
        from_arrays(images, labels, options=options)
    (tmp_path / "record").write_bytes((tmp_path / "record").read_bytes()[:500])
    with pytest.raises(InputError, match="Cannot read"):
        from_arrays(images, labels, options=options)
