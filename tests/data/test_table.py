import numpy as np
import pytest
from numpy.testing import assert_array_equal

from hpcnas.data import prepare, summarise
from hpcnas.errors import InputError

ROWS = [(f"images/é {index}.png", "37"[index % 2]) for index in range(12)]
CLEAN = "file,label\n" + "".join(f"{file},{label}\n" for file, label in ROWS)


@pytest.fixture
def images(tmp_path, save, noise):
    images = noise(12, 6, 6, 3)
    for (file, _), image in zip(ROWS, images, strict=True):
        save(tmp_path / file, image)
    return images


@pytest.fixture
def read(tmp_path, images):
    def read(text, encoding="utf-8"):
        (tmp_path / "labels.csv").write_bytes(text.encode(encoding))
        return prepare(tmp_path / "labels.csv")

    return read


FORMS = {
    "clean": CLEAN,
    "Excel in Europe": "\ufeffsep=;\r\n" + CLEAN.replace(",", ";").replace("\n", ";;\r\n"),
    "tabs": CLEAN.replace(",", "\t"),
    "title and blank rows": "Birds, by file\n\n" + CLEAN.replace("\n", "\n,\n\n"),
    "spaces and quotes": CLEAN.replace(",", ' , "').replace("\n", '"\n'),
    "other headings": CLEAN.replace("file,label", "Image Path,Class_Name"),
    "no headings": CLEAN.removeprefix("file,label\n"),
    "joined twice": CLEAN + CLEAN,
    "backslashes": CLEAN.replace("/", "\\"),
    "bare names": CLEAN.replace("images/", "").replace(".png", "").replace("file", "id"),
    "decimals": CLEAN.replace(",3\n", ",3.0\n"),
    "exponents": CLEAN.replace(",3\n", ",3.000e+00\n"),
    "accents apart": CLEAN.replace("é", "e\u0301"),
}


@pytest.mark.parametrize("form", FORMS)
def test_as_people_save_it(read, images, form):
    data = read(FORMS[form])
    assert_array_equal(data.images, images)
    assert (data.labels.tolist(), data.class_names) == ([0, 1] * 6, ("3", "7"))


def test_split_and_group_columns(read, images, tmp_path):
    rows = [
        f"{i // 2},{label},{file},{'Test' if i > 8 else 'train'},x" for i, (file, label) in enumerate(ROWS)
    ]
    data = read("\n".join(["Patient ID,label,file,split,camera", *rows]))
    assert_array_equal(data.images[data.test], images[9:])
    assert not set(data.train // 2) & set(data.val // 2)
    notes = "\n".join(data.notes)
    assert "'Patient ID' is the group. Not used: 'camera'" in notes
    assert "Test images whose group also has training" in notes
    assert prepare(tmp_path).fingerprint == data.fingerprint


def test_a_missing_image_is_listed_until_it_arrives(read, tmp_path, save):
    assert "late.png: No such file" in summarise(read(CLEAN + "late.png,3\n"))
    save(tmp_path / "late.png", np.zeros((6, 6), np.uint8))
    assert len(prepare(tmp_path / "labels.csv").labels) == 13


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no line of headings"),
        ("file,label\n", "no training images"),
        ("file,label\na.png,1\nb.png,2\n", "None of the 2 images"),
        (CLEAN.replace("label", "colour"), "file,colour"),
        (CLEAN.replace("label", "class,category"), "'class' or 'category'"),
        (CLEAN + "a.png,\n", "line 14: no label"),
        (CLEAN + "a.png,#N/A\n", "line 14: no label"),
        (CLEAN + "Total,60\n", "classes '60'.* Unreadable images left out: 1"),
        (CLEAN + "a.png,big,red\n", "line 14: more cells"),
        (CLEAN + "images/é 0.png,7\n", "lines 2 and 14 disagree"),
        (CLEAN.replace("2.png,3", '2.png,"3'), "line 4: a quote"),
        ("file,label,split\na.png,3,holdout\n", "line 2: the split is 'holdout'"),
    ],
    ids=range(12),
)
def test_what_is_ambiguous_is_refused(read, text, message):
    with pytest.raises(InputError, match=message):
        read(text)


@pytest.mark.parametrize(("label", "note"), [("03", "separate classes: '03', '3'"), ("3?", "too: '3?'")])
def test_a_label_that_looks_like_a_slip_is_pointed_out(read, label, note):
    assert note in "\n".join(read(CLEAN.replace("2.png,3", f"2.png,{label}")).notes)


def test_a_bare_name_must_be_unique(read, tmp_path, save, images):
    save(tmp_path / "more" / "é 0.png", images[0])
    with pytest.raises(InputError, match=r"line 2: .* could be"):
        read(FORMS["bare names"])


def test_another_encoding_is_refused(read):
    with pytest.raises(InputError, match="CSV UTF-8"):
        read(CLEAN, "cp1252")
