"""usage: other_tools.py LABELS EXPORTS. Run in the environment of tests/labelling-tools.txt.

Loads LABELS/<format> with Datumaro and with supervision, and exports each from there.
"""

import sys
from pathlib import Path

import datumaro
import supervision

labels, exports = map(Path, sys.argv[1:])

for ours, theirs in {"coco": "coco", "voc": "voc", "yolo": "yolo"}.items():
    dataset = datumaro.Dataset.import_from(str(labels / ours), theirs)
    for target in ("coco_instances", "voc", "yolo", "yolo_ultralytics", "cvat"):
        dataset.export(str(exports / f"datumaro {ours} {target}"), target, save_media=True)

root = labels / "coco"
boxes = supervision.DetectionDataset.from_coco(
    str(root / "images/train"), str(root / "annotations/instances_train.json")
)
for target, export, names in (
    ("coco", boxes.as_coco, ["images", "annotations.json"]),
    ("voc", boxes.as_pascal_voc, ["images", "annotations"]),
    ("yolo", boxes.as_yolo, ["images", "labels", "data.yaml"]),
):
    export(*(str(exports / f"supervision coco {target}" / name) for name in names))
