"""The one form that every reader produces."""

import unicodedata
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

# A Detectron2 data set dict with `file_name`, `image_id` and `tags` (class numbers), and no boxes.
# Its `position` is (index, count) in the source's own order, which some proposal files follow.
# With --boxes, a training record may also have `drawn`: see drawn_boxes.py.
Record = dict[str, Any]
ApRule = Literal["11-point", "area", "coco"]


def tidy(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split())


def folded(name: str) -> str:
    """Equal for names that differ only in case, spacing or how their letters are stored."""
    return tidy(unicodedata.normalize("NFKC", name)).casefold()


@dataclass(frozen=True)
class ReadOptions:
    """The user's answers where a source can be read in two ways. See config/data_keys.py."""

    negatives: tuple[str, ...] = ()
    keep: tuple[str, ...] = ()
    photo_column: str = ""
    tag_columns: tuple[str, ...] = ()
    class_columns: tuple[str, ...] = ()
    ignore_columns: tuple[str, ...] = ()
    absent_if: tuple[str, ...] = ()
    tag_separator: str = ""
    class_level: int = 0
    tags_only: bool = False

    @property
    def column_names(self) -> set[str]:
        conditions = (condition.partition("=")[0] for condition in self.absent_if)
        named = (*self.tag_columns, *self.class_columns, *self.ignore_columns, *conditions)
        return {self.photo_column, *named} - {""}

    @property
    def names(self) -> set[str]:
        """The values that are mistakes if the data has nothing of that name."""
        return {*self.negatives, *self.column_names}


@dataclass(frozen=True)
class TrueBoxes:
    """One photo's objects. Only evaluators see them, unless they came with --boxes."""

    boxes: np.ndarray  # [N, 4]
    classes: np.ndarray  # [N]
    ignored: np.ndarray  # [N] difficult or crowd: neither right nor wrong to find

    @classmethod
    def from_rows(cls, rows: list[tuple[Any, int, bool]]) -> "TrueBoxes":
        """From one (box, class, ignored) an object."""
        return cls(
            np.array([row[0] for row in rows], np.float64).reshape(-1, 4),
            np.array([row[1] for row in rows], np.int64),
            np.array([row[2] for row in rows], bool),
        )

    @property
    def tags(self) -> list[int]:
        return sorted(set(self.classes[~self.ignored].tolist()))


@dataclass(frozen=True)
class TaggedDataset:
    """Tagged photos, with their true boxes kept apart from the records that training reads."""

    name: str
    classes: list[str]
    records: list[Record]
    # By image id, for every record or for none. A photo may have a tag and no box for it.
    truth: Mapping[Any, TrueBoxes]
    ap_rule: ApRule = "area"
    warnings: tuple[str, ...] = ()  # what the reader had to assume
    matched: frozenset[str] = frozenset()  # those of `ReadOptions.names` that the source has

    def with_classes(self, classes: list[str]) -> "TaggedDataset":
        """Renumbered to `classes`, by name. Tags and boxes of other classes are dropped."""
        number = {folded(name): index for index, name in enumerate(classes)}
        new = np.array([number.get(folded(name), -1) for name in self.classes], np.int64)
        records = [
            {**record, "tags": sorted(int(new[tag]) for tag in record["tags"] if new[tag] >= 0)}
            for record in self.records
        ]
        truth = {}
        for image_id, objects in self.truth.items():
            kept = new[objects.classes] >= 0
            truth[image_id] = TrueBoxes(
                objects.boxes[kept], new[objects.classes[kept]], objects.ignored[kept]
            )
        return replace(self, classes=classes, records=records, truth=truth)

    @property
    def tagged_classes(self) -> list[str]:
        used = {tag for record in self.records for tag in record["tags"]}
        return [self.classes[tag] for tag in sorted(used)]


def tags_of(record: Record) -> list[int]:
    """A record's own tags, or the classes of its objects if it is in Detectron2's usual form."""
    if "tags" in record:
        return sorted(set(record["tags"]))
    objects = record.get("annotations", [])
    return sorted({item["category_id"] for item in objects if not is_ignored(item)})


def is_ignored(annotation: dict[str, Any]) -> bool:
    return bool(annotation.get("iscrowd") or annotation.get("difficult"))
