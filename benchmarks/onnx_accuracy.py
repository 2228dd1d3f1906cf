"""The mAP of a run's exported file, beside that of `predict` without tiles.

./run python benchmarks/onnx_accuracy.py RUN DATA
"""

import sys
import tempfile
from pathlib import Path

import onnxruntime
import torch

from wsod2_d2 import Detector, load_dataset
from wsod2_d2.commands.export import export_detector
from wsod2_d2.data.images import Photo
from wsod2_d2.evaluation.evaluator import score
from wsod2_d2.structures import Detections
from wsod2_d2.tables import table


def main(run: str, data: str) -> None:
    dataset, options = load_dataset(data), onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    with tempfile.TemporaryDirectory() as folder:
        export_detector(Path(run), path := Path(folder, "model.onnx"))
        session = onnxruntime.InferenceSession(path, options)
    images = (
        photo.pixels(photo.size) for photo in (Photo(r["file_name"]) for r in dataset.records)
    )
    found = {"the file": [Detections(*session.run(None, {"image": image})) for image in images]}
    for name, int8 in (("predict", True), ("TEST.INT8 False", False)):
        detector = Detector.load(run, {"TEST.TILES": "never", "TEST.INT8": int8}, cached=True)
        found[name] = [detector.detect(detector.mapper(record)) for record in dataset.records]
    rows = [(name, score(dataset, detector.classes, own)["mAP"]) for name, own in found.items()]
    print(table(("", "mAP"), rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
