"""Tag tables that are easy to misread: each has one right reading, or is asked about."""

import openpyxl
import pytest
from data.layouts import read, write
from data.sources import put

from wsod2_d2.data.catalog import load_dataset
from wsod2_d2.errors import UserError

BOTH = "a.jpg:cat+dog b.jpg:dog"


@pytest.mark.parametrize(
    "text",
    [
        "Bild,tags\na.jpg,cat;dog\nb.jpg,dog",
        "file,tags\na.jpg,['cat' 'dog']\nb.jpg,['dog']",
        "file,tags\na.jpg,\"('cat', 'dog')\"\nb.jpg,{'dog'}",
        'file,tags\na.jpg,"[cat, dog]"\nb.jpg,"[""d\\u006fg""]"',
        "file,pets\na.jpg,\"{'choices': ['cat', 'dog']}\"\nb.jpg,dog",
        "file,tags\na.jpg,\"{cat,dog}\"\nb.jpg,'dog'",
        "file,tags,album\na.jpg,cat;dog,dog\nb.jpg,dog,dog",
        "file,tags,night\na.jpg,cat,1\na.jpg,dog,1\nb.jpg,dog,0",
        "file,tags,count\na.jpg,cat,3\na.jpg,dog,1\nb.jpg,dog,2",
    ],
)
def test_tables_with_one_reading(text, tmp_path):
    write(tmp_path, "a.jpg b.jpg", {"t.csv": text})
    assert read(tmp_path, "/t.csv") == BOTH


@pytest.mark.parametrize("name", ["picture", "name", "label", "date", "split"])
def test_a_class_may_be_called_like_a_header(name, tmp_path):
    write(tmp_path, "a.jpg b.jpg", {"t.csv": f"file,a,b,{name}\na.jpg,1,0,0\nb.jpg,0,1,1"})
    assert read(tmp_path, "/t.csv") == f"a.jpg:a b.jpg:b+{name}"


@pytest.mark.parametrize(
    ("text", "message", "answer"),
    [
        (
            "file,animal,checked\na.jpg,cat;dog,no\nb.jpg,dog,yes",
            "one of animal, name it with --tag-column",
            {"tag_columns": ("Animal",)},
        ),
        (
            "file,cat,dog,by\na.jpg,1,1,Ann\nb.jpg,0,1,Bo",
            "each of by with --ignore-column",
            {"ignore_columns": ("by",)},
        ),
        (
            "file,cat,dog,is_valid\na.jpg,1,1,False\nb.jpg,0,1,True",
            "--ignore-column is_valid",
            {"ignore_columns": ("is_valid",)},
        ),
        (
            "file,fold,cat,dog\na.jpg,0,1,1\nb.jpg,1,0,1",
            "is fold a class",
            {"class_columns": ("cat", "dog")},
        ),
        (
            "file,cat,dog\na.jpg,2,1\nb.jpg,0,3",
            "--class-column cat --class-column dog",
            {"class_columns": ("cat", "dog")},
        ),
        (
            "file,category,cat,dog,cow\na.jpg,in,1,1,0\nb.jpg,out,0,1,0\nc.jpg,in,0,0,0",
            "--class-column cat",
            {"ignore_columns": ("category",)},
        ),
        (
            "file,label,ok\na.jpg,cat,1\na.jpg,dog,1\nb.jpg,cat,0\nb.jpg,dog,1",
            "line 4: ok is '0'",
            {"absent_if": ("ok=0",)},
        ),
        (
            "file,species,Count\na.jpg,cat;dog,2\nb.jpg,dog,1\nc.jpg,cat,0",
            "--absent-if Count=0",
            {"absent_if": ("count=0.0",)},
        ),
        (
            "file,tag,status\na.jpg,cat;dog,done\nb.jpg,dog,done\nb.jpg,cat,rejected",
            "line 4: status is 'rejected'",
            {"absent_if": ("status=Rejected",)},
        ),
        (
            "file,tag,review\na.jpg,cat;dog,fine\nb.jpg,dog,fine\nc.jpg,cat,wrong",
            "line 4: review is 'wrong'",
            {"absent_if": ("review=wrong",)},
        ),
        (
            "file,tag,xmin,ymin,xmax,ymax,deleted\na.jpg,cat,1,1,9,9,0\na.jpg,dog,1,1,9,9,0\n"
            "b.jpg,dog,1,1,9,9,0\nb.jpg,cat,1,1,9,9,1",
            "deleted is '0'. Does this column say",
            {"absent_if": ("deleted=1",)},
        ),
        (
            "file,species,also seen\na.jpg,cat,dog\nb.jpg,dog,",
            "line 2: which of species, also seen hold tags",
            {"tag_columns": ("species", "also seen")},
        ),
        (
            "file,tags\na.jpg,cat dog\nb.jpg,dog\nc.jpg,cat",
            "'cat dog' one tag or several",
            {"tag_separator": " "},
        ),
        (
            "file,tags\na.jpg,cat/dog\nb.jpg,dog\nc.jpg,cat",
            "--tag-separator /",
            {"tag_separator": "/"},
        ),
        (
            "left,right,tags\na.jpg,x.jpg,cat;dog\nb.jpg,y.jpg,dog",
            "which of left, right names the photo",
            {"photo_column": "left"},
        ),
    ],
    ids=lambda value: str(value)[:24],
)
def test_tables_with_two_readings_name_the_option(text, message, answer, tmp_path):
    write(tmp_path, "a.jpg b.jpg", {"t.csv": text})
    with pytest.raises(UserError, match=message):
        read(tmp_path, "/t.csv")
    assert read(tmp_path, "/t.csv", **answer).startswith(BOTH)


def test_names_of_several_words_stay_whole(tmp_path):
    names = ["dog", "hot dog", "brown bear", "black bear"]
    put(tmp_path / "t.csv", "file,tag\n" + "".join(f"{i}.jpg,{x}\n" for i, x in enumerate(names)))
    assert load_dataset(str(tmp_path / "t.csv")).classes == sorted(names)


def test_a_workbook(tmp_path):
    write(tmp_path, "1.jpg 2.jpg 3.jpg", {"~$t.xlsx": "open in Excel"})
    book = openpyxl.Workbook()
    for row in (["Survey"], [], ["Photo", "Species"], [1, "cat"], [2, None], [3, None]):
        book.active.append(row)
    book.active.merge_cells("B4:B5")
    book.create_sheet("Read me").append(["Ask Ann"])
    book.save(tmp_path / "t.xlsx")
    assert read(tmp_path) == "1.jpg:cat 2.jpg:cat 3.jpg:"
    book.active["B6"] = "=B4"
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(UserError, match="B6: the formula has no result"):
        read(tmp_path)
