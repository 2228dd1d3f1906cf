"""From a photo's file to its boxes, beside release 0.2.0 and OWL-ViT B/32.

./run python benchmarks/photo_to_boxes.py RUN PHOTOS [--old CHECKOUT ITS_RUN] [--owl PYTHON]

--old takes a checkout of 07ba7b4, and a fast run that it trained. --owl takes a Python that has
`transformers`; the class names are encoded once. Each detector has a process of its own, and they
take turns at each photo, so that the machine's other work falls on all alike.
"""

import argparse
import os
import subprocess
import sys

import numpy as np

from wsod2_d2.data.finding import photos_under
from wsod2_d2.ops.sampling import evenly_spaced
from wsod2_d2.tables import table

PHOTOS, WARM_UP = 30, 2
OURS = """
from wsod2_d2 import Detector
detect = Detector.load({run!r}, {changes!r})
"""
OWL = """
import torch, transformers
from PIL import Image
name = "google/owlvit-base-patch32"
processor = transformers.OwlViTProcessor.from_pretrained(name)
model = transformers.OwlViTForObjectDetection.from_pretrained(name).to({dtype})
torch.set_grad_enabled(False)
text = processor(text=["a photo of a cat", "a photo of a dog"], return_tensors="pt")
queries = model.owlvit.text_projection(model.owlvit.text_model(**text)[1])[None]
def detect(path):
    pixels = processor(images=Image.open(path).convert("RGB"), return_tensors="pt").pixel_values
    grid = model.image_embedder(pixels.to({dtype}))[0]
    tokens = grid.flatten(1, 2)
    return model.class_predictor(tokens, queries), model.box_predictor(tokens, grid)
"""
SERVE = """
import sys, time
for line in sys.stdin:
    started = time.process_time()
    detect(line.strip())
    print(time.process_time() - started, flush=True)
"""


def start(code: str, python: str = sys.executable, source: str = "") -> subprocess.Popen:
    env = os.environ | {"OMP_NUM_THREADS": "1"} | ({"PYTHONPATH": source} if source else {})
    command, pipe = [python, "-P", "-c", code + SERVE], subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, env=env)


def seconds(process: subprocess.Popen, path: str) -> float:
    print(path, file=process.stdin, flush=True)
    return float(process.stdout.readline())


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("run")
    parser.add_argument("photos")
    parser.add_argument("--old", nargs=2)
    parser.add_argument("--owl")
    args = parser.parse_args()
    for precision in ("bfloat16", "float32"):
        keys = {"MODEL.DEVICE": "cpu", "SOLVER.AMP.ENABLED": precision == "bfloat16"}
        processes = {
            "default": start(OURS.format(run=args.run, changes=keys)),
            "TEST.INT8 False": start(
                OURS.format(run=args.run, changes=keys | {"TEST.INT8": False})
            ),
        }
        if args.old:
            code = OURS.format(run=args.old[1], changes=keys)
            processes["release 0.2.0"] = start(code, source=args.old[0])
        if args.owl:
            processes["OWL-ViT B/32"] = start(OWL.format(dtype=f"torch.{precision}"), args.owl)
        paths = evenly_spaced(photos_under(args.photos), WARM_UP + PHOTOS)
        times = [[seconds(process, path) for process in processes.values()] for path in paths]
        means = np.mean(times[WARM_UP:], axis=0)
        rows = zip(processes, 1000 * means, means / means[0], strict=True)
        print(table((precision, "core-ms", "times the default's"), rows, decimals=2), end="\n\n")
        for process in processes.values():
            process.communicate()


if __name__ == "__main__":
    main()
