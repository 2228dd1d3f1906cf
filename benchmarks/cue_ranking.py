"""How well each cue tells true boxes from random ones.

./run python benchmarks/cue_ranking.py [DATA]
"""

import sys

import numpy as np

from wsod2_d2 import load_dataset
from wsod2_d2.data.images import Photo
from wsod2_d2.objectness.evidence import CUES, Evidence
from wsod2_d2.ops.boxes import View
from wsod2_d2.tables import table

RIVALS = 200


def wins(own: float, rivals: np.ndarray) -> float:
    return float(np.mean(own > rivals) + np.mean(own == rivals) / 2)


def main() -> None:
    dataset = load_dataset(sys.argv[1] if sys.argv[1:] else "voc_2007_trainval")
    rng, choices = np.random.default_rng(0), {name: [name] for name in CUES} | {"mean": list(CUES)}
    found: dict[str, list[list[float]]] = {name: [] for name in choices}
    for record in dataset.records:
        photo, truth = Photo(record["file_name"]), dataset.truth[record["image_id"]]
        maps = {name: cue.make_maps(photo.working_pixels()) for name, cue in CUES.items()}
        limit = np.array(photo.size[::-1])
        for box in truth.boxes[~truth.ignored]:
            anywhere = np.sort(rng.uniform(0, limit, (RIVALS, 2, 2)), axis=1).reshape(-1, 4)
            corners = rng.random((RIVALS, 2)) * (limit - (box[2:] - box[:2]))
            boxes = np.vstack([box, anywhere, np.hstack([corners, corners + box[2:] - box[:2]])])
            for name, cues in choices.items():
                view = View(photo.size, photo.size)
                scores = Evidence({cue: maps[cue] for cue in cues}, view)(boxes, boxes)
                own, (random, moved) = scores[0], scores[1:].reshape(2, -1)
                found[name].append([own, random.mean(), wins(own, random), wins(own, moved)])
    rows = [(name, *np.mean(values, axis=0).tolist()) for name, values in found.items()]
    print(table(("cue", "true box", "random box", "beats random", "beats same size"), rows, 2))


if __name__ == "__main__":
    main()
