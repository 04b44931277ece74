"""A folder's layout is understood or refused."""

import json
import os
import random
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from hpcnas.csv_text import to_csv
from hpcnas.data import DataOptions, find_images, formats, from_arrays, prepare
from hpcnas.errors import InputError


@pytest.fixture
def make(tmp_path, save, noise):
    """Writes photos, masks (a name that ends in !) and tables (a name, a colon and the text)."""

    def make(*entries):
        for entry in entries:
            name, colon, text = entry.partition(":")
            if colon:
                (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / name).write_text(text)
                continue
            for path in expand(name.removesuffix("!")):
                pixels = noise(8, 8) // 128 * 255 if name.endswith("!") else noise(8, 8, 3)
                save(tmp_path / (path if Path(path).suffix else f"{path}/1.png"), pixels)
        return tmp_path

    return make


def expand(pattern):
    """Expands braces as a shell does."""
    before, brace, rest = pattern.partition("{")
    choices, _, after = rest.partition("}")
    return [before + c + tail for c in choices.split(",") for tail in expand(after)] if brace else [pattern]


def reading(path):
    """Lists each image as its split and label, as in 'test:cat'."""
    parts = formats.read(path, path).parts
    return sorted(f"{part.split}:{label}" for part in parts for label in part.labels)


def expected(text):
    return sorted(entry for pattern in text.split() for entry in expand(pattern))


CATS = "train:{cat,dog}"
TWICE = f"{CATS} {CATS}"
TESTED = "{train,test}:{cat,dog}"
AB = "a.png,cat\nb.png,dog\n"

UNDERSTOOD = {
    # Folds and shards
    **{
        parts: ([f"{parts}/{{cat,dog}}"], TWICE)
        for parts in ("fold_{0,1}", "Fold{1,2}", "cv{1,2}", "split_{1,2}", "{1st,2nd}_fold", "shard-{0,1}")
    },
    "shards of one split": (["train/batch_{01,02}/{cat,dog}", "test/{cat,dog}"], f"{CATS} {TESTED}"),
    "folds beside a test split": (["{fold_A,fold_B,test}/{cat,dog}"], f"{CATS} {TESTED}"),
    "shards with splits": (["part{1,2}/{train,test}/{cat,dog}"], f"{TESTED} {TESTED}"),
    "a shard of one class": (["part1/{cat,dog}", "part2/dog/{day,night}"], f"{CATS} train:{{dog,dog}}"),
    "folds inside classes": (["{cat,dog}/fold_{0,1}"], TWICE),
    "shards and a table": (["images_part_1/a.png", "images_part_2/b.png", f"meta.csv:image,dx\n{AB}"], CATS),
    "shards with a table each": (
        ["batch_1/a.png", "batch_2/a.png", "batch_1/t.csv:a.png,cat", "batch_2/t.csv:a.png,dog"],
        CATS,
    ),
    # Splits
    "splits inside classes": (["{cat,dog}/{train,test}"], TESTED),
    "the vehicle with splits": (["{bus,train}/{train,test}"], "{train,test}:{bus,train}"),
    "doubled splits": (
        ["seg_train/seg_train/{cat,dog}", "seg_test/seg_test/{cat,dog}", "seg_pred/x"],
        TESTED,
    ),
    "doubled and wrapped": (["dataset/train/train/{cat,dog}", "dataset/test/test", "cover.png"], CATS),
    "longer names": (["{Training Set,test_images}/{cat,dog}", "single_prediction"], TESTED),
    "splits inside train": (["train/{train,valid}/{cat,dog}", "test"], "{train,val}:{cat,dog}"),
    "one class in a split": (["train/{cat,dog}", "val/cat/{a,b}"], f"{CATS} val:{{cat,cat}}"),
    "a test split beside classes": (["{cat,dog}", "test/{cat,dog}"], TESTED),
    "samples beside splits": (["{train,test}/{cat,dog}", "samples"], TESTED),
    **{
        f"flat {name}": (["{cat,dog}", name], CATS)
        for name in (
            *("test", "Test", "test1", "test_images", "test/images", "unlabeled", "predict", "val"),
            *("holdout", "eval_set", "test_stg1", "{public,private}_test", "test-jpg"),
        )
    },
    "test/unknown": (["train/{cat,dog}", "test/unknown"], CATS),
    "unlabelled inside train": (["train/{cat,dog,unlabeled,test}"], CATS),
    # Masks
    **{
        mask: (["{cat,dog}/x (1).jpg", f"{{cat,dog}}/{mask}!"], CATS)
        for mask in (
            *("x (1)_mask.png", "x (1)_mask_1.png", "x (1)-SEG.bmp", "mask_x (1).png", "x (1).png"),
            *("x (1)-d.bmp", "x (1)Lesion.png", "x (1).jpg_cp_masks.png", "m_x (1).png", "roi/x (1).png"),
            "masks/other name.png",
        )
    },
    "black and white images with mirrored copies": (["{cat,dog}/1{,_flip}.png!"], TWICE),
    "drawings beside photos": (["{train,test}/photo", "{train,test}/sketch!"], "{train,test}:{photo,sketch}"),
    "a mask whose image is gone": (["{cat,dog}/1.jpg", "{cat,dog}/{1,2}_mask.png!"], CATS),
    "image and mask pairs": (["{cat,dog}/7_{image,label}.png"], CATS),
    **{
        f"{name} beside images": ([f"{{images,{name}}}/{{cat,dog}}"], CATS)
        for name in ("masks", "labels", "annotations", "ground_truth")
    },
    "masks in each class": (["{cat,dog}/{images,masks}"], CATS),
    "masks under each class": (["{cat,dog}", "{cat,dog}/masks"], CATS),
    "a folder of masks a class": (["{cat,dog}", "{cat,dog} GT!"], CATS),
    "one folder of masks": (["cat/a.png", "dog/b.png", "masks/{a,b}.png"], CATS),
    "masks of a split": (["{train,train_masks,test}/{cat,dog}"], TESTED),
    "masks and a table": (["{images,masks}/{a,b}.png", f"list.csv:file,label\n{AB}"], CATS),
    # Tables
    "a table in each split": (
        ["{train,test}/{a,b}.png", *(f"{split}/labels.csv:file,label\n{AB}" for split in ("train", "test"))],
        TESTED,
    ),
    "a table for each split, with repeated ids": (
        ["{train,test}/{a,b}.png", *(f"{split}.csv:id,label\na,cat\nb,dog" for split in ("train", "test"))],
        TESTED,
    ),
    "a competition": (
        [
            "{train,test}_images/{1,2}.png",
            "train.csv:image_id,label\n1,cat\n2,dog",
            "test.csv:image_id\n1\n2",
            "sample_submission.csv:image_id,label\n1,cat\n2,cat",
        ],
        CATS,
    ),
    "a blind test split": (
        ["{a,b,c}.png", "labels.csv:file,label,split\na.png,cat,train\nb.png,dog,train\nc.png,,test"],
        CATS,
    ),
    "one-hot": (["{a,b}.png", "truth.csv:image,cat,dog,age\na,1.0,0.0,3\nb,0.0,1.0,4"], CATS),
    "one-hot with a class called disease": (
        ["{a,b}.png", "t.csv:image,healthy,disease,dead\na,0,1,0\nb,0,0,1"],
        "train:{disease,dead}",
    ),
    "ids beside names": (
        ["{a,b}.png", "t.csv:image_id,image_path,class_id,class_name\na,a.png,0,cat\nb,b.png,1,dog"],
        CATS,
    ),
    **{
        f"ids beside the column {heading}": (
            ["{1,2}.png", "masks/{m,n}.png!", f"t.csv:id,{heading},label\n1,{one},cat\n2,{other},dog"],
            CATS,
        )
        for heading, one, other in (
            ("source", "x.jpg", "y.jpg"),
            ("mask", "m.png", "n.png"),
            ("photo", "1.png", "2.png"),
        )
    },
    "splits under any heading": (
        ["{a,b}.png", "t.csv:file,label,Usage\na.png,cat,Training\nb.png,dog,Test"],
        "train:cat test:dog",
    ),
    "splits beside class folders": (
        ["cat/a.png", "dog/b.png", "t.csv:file,split\na.png,train\nb.png,test"],
        "train:cat test:dog",
    ),
    "Hugging Face": (["train/{a,b}.png", f"train/metadata.csv:file_name,label\n{AB}"], CATS),
    "JSON lines": (
        ["{a,b}.png", 'metadata.jsonl:{"file_name":"a.png","label":0}\n{"file_name":"b.png","label":1}\n'],
        "train:{0,1}",
    ),
    "lists in a folder of their own": (
        ["jpg/{a,b,c,d}.png", "meta/train.txt:a.png 0\nb.png 1\n", "meta/val.txt:c.png 0\nd.png 1\n"],
        "{train,val}:{0,1}",
    ),
    "a list with spaces at the ends": (["{a,b}.png", "t.txt:a.png 0  \nb.png 1 \n"], "train:{0,1}"),
    "Tiny ImageNet": (
        [
            "train/{cat,dog}/images",
            "train/cat/cat_boxes.txt:1.png\t0\t0\t7\t7\n",
            "{val,test}/images/{a,b}.png",
            "val/val_annotations.txt:a.png\tcat\t0\t0\t7\t7\nb.png\tdog\t0\t0\t7\t7\n",
        ],
        "{train,val}:{cat,dog}",
    ),
    "a table for a flat test split": (
        ["Train/{00,01}", "Test/{a,b}.png", "Test.csv:Width,ClassId,Path\n8,0,Test/a.png\n8,1,Test/b.png"],
        "{train,test}:{00,01}",
    ),
    "labels.csv for a flat test split": (["train/{cat,dog}", "test/{a,b}.png", f"labels.csv:{AB}"], TESTED),
    "one table for split folders": (
        ["train/{a,b}.png", "test/{c,d}.png", f"meta.csv:{AB}c.png,cat\nd.png,dog"],
        TESTED,
    ),
    "labels.csv for split folders": (
        ["train/{a,b}.png", "test/{c,d}.png", f"labels.csv:{AB}c.png,cat\nd.png,dog"],
        TESTED,
    ),
    "labels.csv for class folders in splits": (
        ["train/{x/a,y/b}.png", "test/{x/c,y/d}.png", f"labels.csv:{AB}c.png,cat\nd.png,dog"],
        TESTED,
    ),
    "labels.csv for a class called test": (["control/a.png", "test/b.png", f"labels.csv:{AB}"], CATS),
    "labels.csv for folds": (
        [
            "fold0/train/{a,b}.png",
            "fold0/val/c.png",
            "fold1/train/d.png",
            f"labels.csv:{AB}c.png,cat\nd.png,dog",
        ],
        TWICE,
    ),
    "tables whose names run together": (
        ["{a,b,c,d}.png", f"trainlabels.csv:{AB}", "testlabels.csv:c.png,cat\nd.png,dog"],
        TESTED,
    ),
    "tables of splits beside class folders": (
        ["cat/{a,c}.png", "dog/{b,d}.png", f"train.csv:{AB}", "test.csv:c.png,cat\nd.png,dog"],
        TESTED,
    ),
    "tables of folds beside class folders": (
        ["cat/a.png", "dog/b.png", *(f"{name}.csv:{AB}" for name in ("train_1", "test_2"))],
        CATS,
    ),
    "a table in each class": (
        ["{00,01}", "00/t.csv:id,ClassId\n1,0", "01/t.csv:id,ClassId\n1,1"],
        "train:{00,01}",
    ),
    "predictions through a spreadsheet": (
        ["{cat,dog}", "labels.csv:File;Label;Confidence\ncat/1.png;dog;6,1E-01\nTotal;;#N/A"],
        CATS,
    ),
    "ids that repeat between classes": (["{cat,dog}", "labels.csv:id,label\n1,cat\n1,dog"], CATS),
    **{
        f"metadata: {headings}": (["cat/a.png", "dog/b.png", f"metadata.csv:{headings}\na,x,7\nb,x,8"], CATS)
        for headings in ("id,camera,width", "id,category,label", "id,breed,age")
    },
    "a list of the classes": (["{0,1}/a.png", "labels.csv:ClassId,Name\n0,cat\n1,dog"], "train:{0,1}"),
    "predictions": (["{cat,dog}", "labels.csv:file,label,confidence\ncat/1.png,dog,0.6\ndog/1.png,,"], CATS),
    "predictions by class": (
        ["{cat,dog}", "out.csv:file,label,confidence,p_dog\ncat/1.png,dog,1.0,1.0"],
        CATS,
    ),
    "predictions not yet printed": (["{cat,dog}", "labels.csv:"], CATS),
    "an instrument's run.json": (["{cat,dog}", 'cat/run.json:{"format": 2}', "dog/run.json:["], CATS),
    # Honest classes
    **{
        classes: ([f"{classes}/{{1,2}}.png"], f"train:{classes} train:{classes}")
        for classes in (
            *("{0,1,2}", "{000,001}", "class_{1,2}", "{bus,train}", "{mask,no_mask}", "{valid,invalid}"),
            *("{with_mask,without_mask}", "{face,face_mask}", "{gloves,gowns,masks}", "{beaker,test_tube}"),
            *("subject_{01,02}", "{1_scottish_fold,2_banana_split}", "{Gly,Val}", "{nan,rice}", "test{1,2}"),
            *("type_{1,2}", "{sorted,unsorted}", "{bolt,nut,part_1,part_2}"),
        )
    },
    "the vehicle in splits": (["{train,test}/{bus,train}"], "{train,test}:{bus,train}"),
    "mask in a file's name": (["{cat,dog}/{mask_1,2_mask,3}.png"], f"{CATS} {TWICE}"),
    "masks on faces": (["with_mask/{1,mask_1}.png", "bare"], "train:{bare,with_mask,with_mask}"),
    "masks on faces, and a flat test": (["{mask,no_mask,test}"], "train:{mask,no_mask}"),
    "a chance namesake": (["{cat,dog}/{a,a_label,b,c}.png"], f"{TWICE} {TWICE}"),
    "folders inside classes": (["{cat,dog}/{indoor,outdoor}"], TWICE),
    "views inside classes": (["{cat,dog}/{front,side,top}"], f"{CATS} {TWICE}"),
    "classes that say so": (["{class_ill,well}/{leeds,york}"], "train:{class_ill,well} " * 2),
    "a class called ALL": (["{ALL,AML}"], "train:{ALL,AML}"),
    "breeds in a table": (["cat/{a,b}.png", "dog/{c,d}.png", "t.csv:id,breed\na,w\nb,x\nc,y\nd,y"], TWICE),
    "a table of images beside figures": (["images/{a,b}.png", "figures", f"meta.csv:{AB}"], CATS),
    "days inside classes": (["{cat,dog}/day{1,2,3}"], f"{CATS} {TWICE}"),
    "patients inside splits": (["cat/train/p1", "cat/test/p2", "dog/train/p3", "dog/test/p4"], TESTED),
}

REFUSED = {
    "nothing": ([], "no class folders"),
    "flat splits": (["{train,test}"], "no class folders"),
    "no training split": (["{val,test}/{cat,dog}"], "no class folders with training images"),
    "images and masks alone": (["{images,masks}"], "no class folders"),
    "one class": (["{train,test}/a"], "only one class"),
    "test as a second class": (["{control,test}"], "only one class folder, 'control'.* name no class test"),
    "test with the same subfolders": (["{control,test}/{p,q}"], "'control', 'test' or 'p', 'q'"),
    "a class that training lacks": (["train/{a,b}", "test/A"], "No readable training images .* 'A'"),
    "one image a class": (["{a,b}"], "too few images"),
    "an unknown split": (
        ["train/{a,b}", "extra/a"],
        "If 'train' is a split, move 'extra'.* If it is a class",
    ),
    "an unknown split in a class": (["{a,b}/{train,test,extra}"], "'extra' beside"),
    "a holdout in a class": (["{a,b}/{train,holdout}"], "'holdout' beside 'train'"),
    "only unlabelled images in the classes": (["{a,b}/unlabelled"], "no training images"),
    "ids that are other images' names": (
        ["{0,1,2}.png", "t.csv:id,photo,label\n1,0.png,cat\n2,1.png,dog\n3,2.png,cat"],
        "the file could be in 'id' or 'photo'",
    ),
    "the vehicle or a split": (["{bus,car,train,test}"], "If these are splits.* If one is a class"),
    "splits in folds": (["fold{0,1}/{train,val}/{cat,dog}"], "Give one fold, such as .*fold0"),
    "splits in folds in classes": (["{cat,dog}/cv{0,1}/{train,val}"], "Give one fold"),
    "folds in splits": (["{train,val}/fold{0,1}/{cat,dog}"], "folds inside its splits"),
    "splits named for folds": (["{train,val}_fold{0,1}/{cat,dog}"], "parts of one split, or folds"),
    "two training splits": (["{train,train_small,test}/{cat,dog}"], "'train', 'train_small' could be"),
    "shards with tables": (["{000,001}/{a,b}.png", f"000/t.csv:{AB}", f"001/t.csv:{AB}"], "column 'label'"),
    "a table of loose images": (["{a,b}.png", "{docs,plots}", f"meta.csv:{AB}"], "docs, plots, or cat, dog"),
    "several data sets": (["{bottle,cable}/{train,test}/{good,bad}"], "'bottle', 'cable' or.* 'bad'"),
    **{
        f"flat {parts}": ([parts], "could be classes, or parts")
        for parts in ("fold_{0,1}", "images_part_{1,2}", "batch_{01,02}", "images_00{1,2}/images")
    },
    **{
        f"{outer} above classes": ([f"{outer}/{{ash,elm,oak}}"], "could be .* or the folders inside them")
        for outer in ("{000,001}", "site_{A,B,C,D}", "{leeds,york}", "{original,augmented,extra}")
    },
    **{
        f"{outer} above two classes": ([f"{outer}/{{cat,dog}}"], "or the folders inside them")
        for outer in ("{internal,external}", "{leeds,york}", "{ann,bo,cy}", "train/{zeiss,leica}")
    },
    **{
        f"flat {name} beside classes": ([f"{{cat,dog,{name}}}"], f"{name} could be a class .* without labels")
        for name in ("images", "data", "all_images")
    },
    "species across the folders": (
        ["north/{a,b}.png", "south/{c,d}.png", "t.csv:id,species\na,ash\nb,elm\nc,ash\nd,elm"],
        "folders north, south, or the column 'species'",
    ),
    "two patients a class": (
        ["ill/{a,b,c}.png", "well/{d,e,f}.png", "t.csv:id,patient\na,1\nb,1\nc,2\nd,3\ne,3\nf,4"],
        "only 4 groups",
    ),
    "patients above classes": (["{8863,8864,8865}/{0,1}"], "or the folders inside them"),
    "two cameras above classes": (["{rgb,depth}/{cat,dog}"], "or the folders inside them"),
    "a second copy": (["{cat,dog}", "pets/{cat,dog}"], "pets could be one class"),
    "figures beside images": (["images/{cat,dog}", "figures"], "images could be one class"),
    "numbered shards and a table": (
        ["000/{a,b}.png", "001/c.png", f"meta.csv:file,label\n{AB}c.png,cat"],
        "folders 000, 001, or the column 'label' of .*meta.csv",
    ),
    "patients and a table": (
        ["ann/a.png", "bo/b.png", "cy/c.png", "t.csv:id,who,diagnosis\na,ann,ill\nb,bo,ill\nc,cy,well"],
        "or the column 'diagnosis'",
    ),
    "an unknown heading": (
        ["part_1/a.png", "part_2/b.png", "meta.csv:sample,kind\na,cat\nb,dog"],
        "meta.csv has the labels, name their column 'label'",
    ),
    "two tables": (["{a,b}.png", f"old.csv:{AB}", f"new.csv:{AB}"], "Both .*new.csv and .*old.csv"),
    **{
        f"{other} beside {first}": (
            ["{a,b,c}.png", f"{first}:{AB}", f"{other}:c.png,cat"],
            f"which split .*{other} labels",
        )
        for first, other in (("train.csv", "extra.csv"), ("data.csv", "held_out_labels.csv"))
    },
    "tables of folds": (
        ["fold{0,1}/{train,val}/{a,b}.png", *(f"{f}/t.csv:{AB}" for f in expand("fold{0,1}/{train,val}"))],
        "several folds",
    ),
    "an id in train and test": (
        ["{train,test}/{a,b}.png", "labels.csv:id,label,split\na,cat,train\nb,dog,test"],
        "line 3: 'b' could be",
    ),
    "multi-hot": (["{a,b}.png", "t.csv:file,cat,dog\na.png,1,0\nb.png,1,1"], "line 3: .* several labels"),
    "one-hot with totals": (
        ["{a,b,c}.png", "t.csv:id,x,y\na,1,0\nb,0,1\nc,1,0\nTotal,2,0"],
        "line 5: no label",
    ),
    "one-hot with units": (["{a,b}.png", "t.csv:file,x,y\n,0,0\na.png,1,0\nb.png,0,1"], "line 2: no file"),
    "empty labels": (["{a,b}.png", "t.csv:file,label\na.png,\nb.png,"], "labels in .*t.csv are missing"),
    "a table of other images": (["{a,b}.png", "t.csv:file,label\nc.png,cat"], "No names .* found in t.csv"),
    "no one in a row": (["{a,b}.png", "t.csv:file,cat,dog\na.png,1,0\nb.png,0,0"], "line 3: no label"),
    "only predictions": (["a.png", "labels.csv:file,label,confidence\na.png,cat,0.9"], "model's predictions"),
    "the splits.csv of arrays": (["labels.csv:file,label,split\n0,a,train\n1,b,test"], "rows of an array"),
    "a run": (['run.json:{"format": 2, "command": "train", "settings": {}}'], "splits.csv"),
}


@pytest.mark.parametrize("layout", UNDERSTOOD)
def test_what_is_understood(make, layout):
    entries, images = UNDERSTOOD[layout]
    assert reading(make(*entries)) == expected(images)


@pytest.mark.parametrize("layout", REFUSED)
def test_what_is_refused(make, layout):
    entries, message = REFUSED[layout]
    with pytest.raises(InputError, match=message):
        prepare(make(*entries))


@pytest.mark.parametrize("seed", range(20))
def test_no_wrapper_shard_or_mask_changes_a_label(make, seed):
    choose = random.Random(seed).choice
    split = choose(["{train,test}", "seg_{train,test}", "{Training,Testing}"])
    shards = choose(["", "/part_{1,2}", "/images"])
    middle = choose([f"{split}{shards}/{{cat,dog}}", f"{{cat,dog}}/{split}{shards}"])
    folders = choose(["", "archive/", "a/b/"]) + middle + choose(["", "/images"])
    top = make(f"{folders}/x.jpg", f"{folders}/x{choose(['_mask', '_seg', '.gt'])}.png!")
    parts = formats.read(top, top).parts
    assert {file for part in parts for file in part.images} == set(map(str, top.rglob("x.jpg")))
    for part in parts:
        below = part.images[0].removeprefix(str(top)).lower()
        assert part.labels[0] in below and part.split in below


def test_what_is_left_out_is_counted(make):
    top = make("{cat,dog}/{1,2,3}.png", "cat/1_mask.png!", "test/{1,2}.png", "cat/notes.doc:")
    assert prepare(top).notes[:3] == (
        "Images left out because they are in no class folder: 2 (test/1.png, test/2.png).",
        "Images left out because they are masks of other images: 1 (cat/1_mask.png).",
        "Files left out because they are not of a known image type: 1 (cat/notes.doc).",
    )


@pytest.mark.parametrize(
    ("heading", "each", "groups"), [("lesion_id", 2, 6), ("Patient No.", 2, 6), ("group", 6, 12)]
)
def test_a_table_beside_class_folders_gives_groups_unless_they_are_the_classes(make, heading, each, groups):
    rows = "".join(f"{index}.png,{index // each}\n" for index in range(12))
    top = make("cat/{0,1,2,3,4,5}.png", "dog/{6,7,8,9,10,11}.png", f"meta.csv:image,{heading}\n{rows}")
    data = prepare(top)
    assert len(set(data.groups.tolist())) == groups
    assert not set(data.groups[data.train]) & set(data.groups[data.test])


def test_a_table_that_labels_a_flat_test_folder_gives_its_groups_too(make):
    train = "".join(f"{index}.png,p{index // 2}\n" for index in range(12))
    test = "a.png,cat,p0\nb.png,cat,p9\nc.png,dog,p9\n"
    tables = f"train.csv:image,patient\n{train}", f"test.csv:image,label,patient\n{test}"
    data = prepare(
        make("train/cat/{0,1,2,3,4,5}.png", "train/dog/{6,7,8,9,10,11}.png", "test/{a,b,c}.png", *tables)
    )
    assert len(data.leaked_test) == 1 and len(set(data.groups[data.test])) == 2
    assert not any("not used" in note for note in data.notes)


def test_the_arms_of_a_study_do_not_hide_its_patients(make):
    rows = "".join(f"{index}.png,{index // 6},{index // 2}\n" for index in range(12))
    top = make("cat/{0,1,2,3,4,5}.png", "dog/{6,7,8,9,10,11}.png", f"meta.csv:image,group,patient\n{rows}")
    assert prepare(top).groups.tolist() == [index // 2 * 2 for index in range(12)]


@pytest.mark.parametrize(
    "table", [[], ["t.csv:file,split\nwell/Patient4/a.png,test\nwell/Patient4/b.png,test"]]
)
def test_the_folders_of_patients_inside_a_class_are_groups(make, table):
    data = prepare(make("ill/patient_{1,2,3}/day_{1,2}", "well/Patient{4,5,6}/{a,b}.png", *table))
    sides = {(row["group"], row["split"]) for row in data.split_rows()}
    assert sorted(group[-1] for group, _ in sides) == list("123456")


@pytest.mark.parametrize(
    ("folder", "table", "source"),
    [
        ("{label}/patient_{number}", "labels.csv", ""),
        ("scans/patient_{number}", "labels.csv", ""),
        ("scans/patient_{number}", "grades.csv", "grades.csv"),
    ],
)
def test_the_folders_of_patients_are_groups_if_a_table_gives_the_labels(make, folder, table, source):
    labels = {
        f"{folder.format(label=label, number=number)}/{name}.png": label
        for number, label in enumerate(["ill", "well"] * 3)
        for name in "abc"
    }
    rows = "".join(f"{file},{label}\n" for file, label in labels.items())
    path = make(*labels, f"{table}:file,label\n{rows}") / source
    data = prepare(path)
    sides = {(row["group"], row["split"]) for row in data.split_rows()}
    assert sorted(group for group, _ in sides) == [f"patient_{number}" for number in range(6)]
    assert prepare(path, DataOptions(format=1)).groups.tolist() == list(range(18))


def test_subjects_that_are_the_classes_are_no_groups(make):
    rows = "".join(f"subject_{number}/{name}.png,{number}\n" for number in "12" for name in "abc")
    top = make("subject_{1,2}/{a,b,c}.png", f"labels.csv:file,label\n{rows}")
    assert prepare(top).groups.tolist() == list(range(6))


def test_json_lines_keep_a_key_that_their_first_line_lacks(make):
    lines = [{"file": "a.png", "label": 0}, {"file": "b.png", "label": 1, "patient": "p"}]
    top = make("{a,b}.png", "t.jsonl:" + "\n".join(map(json.dumps, lines)))
    assert formats.read(top / "t.jsonl", top).parts[0].groups == ["", "p"]


def test_a_list_without_headings_does_not_lose_the_numbers_of_its_classes(make):
    top = make("{a,b,c}.png", "t.txt:a.png grade 1\nb.png grade 2\nc.png normal")
    with pytest.raises(InputError, match="no line of headings"):
        reading(top / "t.txt")


def test_a_table_finds_a_path_elsewhere_whose_accents_are_decomposed(make, tmp_path):
    file = str(tmp_path / "cafe\u0301/1.png")
    make("cafe\u0301/1.png", f"run/t.csv:file,label\n{file},a")
    assert formats.read(tmp_path / "run/t.csv", tmp_path).parts[0].images == [file]


@pytest.mark.parametrize(
    ("entries", "images"),
    [
        (["{cat,dog,test}", "cat/1_mask.png!"], "train:{cat,cat,dog,test}"),
        (["all/fold_{0,1}/{cat,dog}"], "train:fold_{0,0,1,1}"),
        (["{train,test}/{cat,dog}", "train/cover.png", "train/cat/2.tga"], TESTED),
        (["{cat,dog,elk}", "elk/run.json:{}"], CATS),
        (["cat/a.png", "dog/b.png", "t.csv:file,split\na.png,train\nb.png,test"], CATS),
        (["{a,b}.png", "labels.csv:file,Usage,label\na.png,train,cat\nb.png,test,dog"], CATS),
    ],
)
def test_a_run_of_format_1_keeps_its_reading(make, entries, images):
    top = make(*entries)
    parts = formats.read(top, top, as_format_1=True).parts
    assert sorted(f"{part.split}:{label}" for part in parts for label in part.labels) == expected(images)


@pytest.mark.parametrize("source", ["", "meta.csv"])
def test_a_run_of_format_1_gains_no_groups(make, source):
    rows = "".join(f"{index}.png,{('cat', 'dog')[index // 6]},{index // 2}\n" for index in range(12))
    top = make("cat/{0,1,2,3,4,5}.png", "dog/{6,7,8,9,10,11}.png", f"meta.csv:file,label,lesion_id\n{rows}")
    assert prepare(top / source, DataOptions(format=1)).groups.tolist() == list(range(12))


def test_labels_that_overrule_their_folders_are_counted(make):
    top = make("{cat,dog}/{1,2}.png", "labels.csv:file,label\ncat/1.png,cat\ncat/2.png,dog\ndog/1.png,dog")
    assert "overrules their folder: 1 (cat/2.png)" in formats.read(top, top).notes[-1]


def test_shards_filled_to_a_round_number_are_refused(tmp_path):
    for index in range(250):
        (tmp_path / f"{index // 100:03}").mkdir(exist_ok=True)
        (tmp_path / f"{index // 100:03}" / f"{index}.png").touch()
    with pytest.raises(InputError, match="parts of 100 images each"):
        prepare(tmp_path)


def test_an_id_that_its_split_lacks_is_not_taken_from_another(make):
    top = make("train/{1,2}.png", "test/{1,2,3}.png", "trainLabels.csv:id,label\n1,a\n2,b\n3,a")
    files = formats.read(top / "trainLabels.csv", top).parts[0].images
    assert files == [str(top / name) for name in ("train/1.png", "train/2.png", "3")]


def test_the_cache_notices_a_table_but_not_a_log(make):
    rows = "".join(f"{index}.png,{'ab'[index % 2]}\n" for index in range(6))
    top = make("images/{0,1,2,3,4,5}.png", f"meta/train.csv:{rows}", "log.csv:epoch,loss\n10,0.3")
    first = prepare(top)
    assert prepare(make("log.csv:epoch,loss\n10,0.3\n11,0.2")).folder == first.folder
    assert prepare(make(f"meta/train.csv:{rows.replace(',a', ',c')}")).class_names == ("b", "c")


def test_reports_inside_the_data_are_no_classes(make):
    manifest = json.dumps({"files": {"report.html": "0", "figures/1.png": "0"}})
    top = make("{cat,figures}/2.png", "{figures,old/figures}", f".hpcnas-files.json:{manifest}")
    make("old/report.html:<title>Runs · hpcnas</title>", "old/figures/1.pdf:")
    assert reading(top) == ["train:cat", "train:figures"]
    assert formats.read(top, top).notes == ()


def test_predictions_are_refused_as_a_table_of_labels(make):
    top = make("{a,b}.png", "labels.csv:file,label,confidence\na.png,cat,0.93\nb.png,dog,1.0")
    with pytest.raises(InputError, match="model's guesses"):
        prepare(top / "labels.csv")
    make("labels.csv:file,label,confidence\na.png,cat,high\nb.png,dog,low")
    assert reading(top) == expected(CATS)


def test_a_table_that_hpcnas_wrote_gives_back_its_files_and_labels(tmp_path, save, noise):
    names = ["a\rb.png", "c\nd.png", os.fsdecode(b"caf\xe9.png"), 'e,"f".png']
    files = [str(save(tmp_path / "photos" / name, noise(8, 8))) for name in names]
    labels = ["-ve", "+ve", "=", os.fsdecode(b"th\xe9")]
    rows = [
        {"file": file, "label": label, "split": "train", "group": 7}
        for file, label in zip(files, labels, strict=True)
    ]
    (tmp_path / "splits.csv").write_bytes(to_csv(rows, list(rows[0])))
    part = formats.read(tmp_path / "splits.csv", tmp_path).parts[0]
    assert (part.images, part.labels, part.groups) == (files, labels, ["7"] * 4)
    assert to_csv([{"label": os.fsdecode(b"caf\xe9")}], ["label"]) == b"label\ncaf\\xe9\n"


def test_no_file_to_predict_is_passed_over_in_silence(tmp_path, caplog):
    images = ["a.HEIC", "b.avif", "c.dcm", "d.jp2", "e.jxl"]
    for name in (*images, "IM0001", "scan.nii.gz"):
        (tmp_path / name).touch()
    assert [file.name for file in find_images(tmp_path)] == images
    assert "not of a known image type: 2" in caplog.text and "IM0001" in caplog.text


DRAW = np.random.RandomState(0)


@pytest.fixture(params=["table", "array"])
def classes_of(request, tmp_path, noise):
    def classes_of(labels):
        if request.param == "array":
            return from_arrays(noise(len(labels), 4, 4), labels).class_names
        for index, image in enumerate(noise(len(labels), 4, 4)):
            Image.fromarray(image).save(tmp_path / f"{index}.png")
        rows = [{"file": f"{index}.png", "label": label} for index, label in enumerate(labels)]
        (tmp_path / "labels.csv").write_bytes(to_csv(rows, ["file", "label"]))
        return prepare(tmp_path).class_names

    return classes_of


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([f"{value:.1f}" for value in DRAW.normal(5, 0.6, 200)], "measurements"),
        ([f"{value:.1f} mm" for value in DRAW.normal(5, 0.6, 200)], "measurements"),
        (DRAW.randint(18, 90, 200).tolist(), "measurements"),
        ([f"scan {index % 28}" for index in range(30)], "look like ids"),
        *(([f"a{mark}b", "a", "b"] * 4, "several classes") for mark in ("|", ";", "; ", ", ")),
        (["a|b", "a|c"] * 4, "several classes"),
        (["a;b", "b;c"] * 4, "several classes"),
        (["0 5", "0", "5"] * 4, "several classes"),
        (["a b", "b c", "a", "b", "c"] * 4, "several classes"),
        (["['a', 'b']", "c"] * 4, "several classes"),
        ([["a", "b"], ["a"]] * 4, "exactly one class"),
        (["a", "b", float("nan")] * 4, "no label"),
        (["a", "b", None] * 4, "no label"),
        (["0", "1", "NA"] * 4, "'NA', which could be a class or"),
        (["cat", "dog", "?"] * 4, "no label"),
        (np.array(["a", "b", "nan"] * 4), "no label"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_labels_that_are_not_classes_are_refused(classes_of, labels, message):
    with pytest.raises(InputError, match=message):
        classes_of(labels)


@pytest.mark.parametrize(
    "classes",
    [
        [str(1000 + 7 * index) for index in range(60)],
        ["0.33", "0.67", "0", "1"],
        ["T-shirt/top", "Shirt", "tench, Tinca tinca", "None"],
        ["?", "!", "a", "-"],
        ["Aves;Corvus", "Aves;Pica"],
        ["blue", "green", "blue green"],
        ["(0, 10]", "(10, 20]"],
    ],
)
def test_unusual_classes_with_few_images_are_kept(classes_of, classes):
    assert sorted(classes_of(classes * 3)) == sorted(classes)


def test_renamed_groups_are_not_taken_from_the_cache(noise):
    images = noise(6, 4, 4)
    for names in ("abcdef", "uvwxyz"):
        data = from_arrays(images, [0, 1] * 3, groups=list(names))
        assert "".join(row["group"] for row in data.split_rows()) == names


def test_a_nan_among_groups_is_no_group(noise):
    data = from_arrays(noise(12, 4, 4), [0, 1] * 6, groups=["a", "a", *[float("nan")] * 10])
    assert len(set(data.groups.tolist())) == 11
