"""The files that the PASCAL VOC evaluation server takes."""

import re
from collections.abc import Sequence
from pathlib import Path

from wsod2_d2.data.files import write_text
from wsod2_d2.data.records import TaggedDataset
from wsod2_d2.structures import Detections

_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*%]')  # in a file name on some system, and the escape


def server_files(folder: Path, classes: Sequence[str]) -> list[Path]:
    """comp4 is the track that allows outside training data, such as a pretrained backbone's."""
    names = (_UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name) for name in classes)
    return [folder / f"comp4_det_test_{name}.txt" for name in names]


def write_server_files(
    folder: Path, dataset: TaggedDataset, classes: Sequence[str], found: Sequence[Detections]
) -> list[Path]:
    """One file a class, of lines `image score x1 y1 x2 y2`."""
    paths = server_files(folder, classes)
    for label, path in enumerate(paths):
        lines = []
        for record, detections in zip(dataset.records, found, strict=True):
            own = detections.classes == label
            boxes, scores = detections.boxes[own].tolist(), detections.scores[own].tolist()
            lines += [
                # VOC's corners are 1-based and inclusive.
                f"{record['image_id']} {score!r} {x1 + 1:.3f} {y1 + 1:.3f} {x2:.3f} {y2:.3f}\n"
                for (x1, y1, x2, y2), score in zip(boxes, scores, strict=True)
            ]
        write_text(path, "".join(lines))
    return paths
