import pytest
from data import sources

from wsod2_d2.data.catalog import load_dataset
from wsod2_d2.data.inspection import inspect_dataset, learning_problems


def test_counts_and_warnings(tmp_path):
    path = sources.table(tmp_path)
    (tmp_path / "photos/b.jpg").unlink()
    found = inspect_dataset(load_dataset(str(path)))
    few, missing = found.pop("warnings")
    assert "cat (2), dog (2)" in few and "b.jpg" in missing
    counts = {"images": 4, "classes": {"cat": 2, "dog": 2}, "negatives": 1, "missing": 1}
    assert found == counts | {"has_boxes": True, "problems": []}


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        ([[0], []], []),
        ([[0], [0, 1]], ["Every photo is tagged 'cat',"]),
        ([[0, 2], [1], [0, 1, 2]], ["'cat', 'cow' always come together"]),
        ([[], []], ["No photo has a tag"]),
    ],
)
def test_learning_problems(tags, expected):
    problems = learning_problems([{"tags": x} for x in tags], ["cat", "dog", "cow"])
    assert all(found.startswith(start) for found, start in zip(problems, expected, strict=True))


def test_names_that_look_like_one_class_are_pointed_out(tmp_path):
    path = sources.put(tmp_path / "tags.csv", "file,tags\na.jpg,dog\nb.jpg,dogs.\nc.jpg,cat\n")
    warnings = inspect_dataset(load_dataset(str(path)))["warnings"]
    assert any("respell: 'dog' and 'dogs.'." in warning for warning in warnings)
