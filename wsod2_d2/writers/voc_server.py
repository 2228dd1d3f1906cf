"""The files that the PASCAL VOC evaluation server takes."""

import re
from collections.abc import Sequence
from pathlib import Path

from wsod2_d2.data.files import write_text
from wsod2_d2.data.records import TaggedDataset
from wsod2_d2.structures import Detections

_UNSAFE = re.compile(r'[\x00-\x1f<>:"/\\|?*%]')  # in a file name on some system, and the escape


def write_server_files(
    folder: Path, dataset: TaggedDataset, classes: Sequence[str], found: Sequence[Detections]
) -> list[Path]:
    """One comp3_det_test_<class>.txt a class, of lines `image score x1 y1 x2 y2`."""
    paths = []
    for label, name in enumerate(classes):
        lines = []
        for record, detections in zip(dataset.records, found, strict=True):
            own = detections.classes == label
            boxes, scores = detections.boxes[own].tolist(), detections.scores[own].tolist()
            lines += [
                # VOC's corners are 1-based and inclusive.
                f"{record['image_id']} {score!r} {x1 + 1:.3f} {y1 + 1:.3f} {x2:.3f} {y2:.3f}\n"
                for (x1, y1, x2, y2), score in zip(boxes, scores, strict=True)
            ]
        escaped = _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", name)
        paths.append(folder / f"comp3_det_test_{escaped}.txt")
        write_text(paths[-1], "".join(lines))
    return paths
