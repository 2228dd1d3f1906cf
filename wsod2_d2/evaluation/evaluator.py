"""mAP and CorLoc of a data set, as a function and as a Detectron2 evaluator."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from detectron2.evaluation import DatasetEvaluator
from detectron2.utils import comm

from wsod2_d2.data.catalog import load_dataset
from wsod2_d2.data.records import ReadOptions, TaggedDataset, folded
from wsod2_d2.evaluation.coco_ap import IOU_50, IOU_75, coco_precisions
from wsod2_d2.evaluation.error_types import error_types
from wsod2_d2.evaluation.localisation import corloc
from wsod2_d2.evaluation.voc_ap import average_precision, rank
from wsod2_d2.structures import Detections, Sample


def top_box(found: Detections, label: int) -> np.ndarray:
    if found.top_boxes is not None:
        return found.top_boxes[label]
    own = found.classes == label
    return found.boxes[own][found.scores[own].argmax()] if own.any() else np.zeros(4)


def percent(value: float | None) -> float | None:
    return None if value is None else 100 * value


def mean_percent(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return 100 * float(np.mean(known)) if known else None


def scorable(dataset: TaggedDataset) -> list[int]:
    """The places of the records that have true boxes, and of the negatives.

    Where only a sample has boxes, all the set's negatives would outweigh it, so none counts.
    """
    boxed = [len(dataset.truth[record["image_id"]].boxes) > 0 for record in dataset.records]
    tagged = [bool(record["tags"]) for record in dataset.records]
    unboxed = sum(tags and not boxes for tags, boxes in zip(tagged, boxed, strict=True))
    with_negatives = sum(boxed) >= unboxed
    return [i for i, boxes in enumerate(boxed) if boxes or (with_negatives and not tagged[i])]


def _without(found: Detections, labels: set[int]) -> Detections:
    return found.of_classes(set(found.classes.tolist()) - labels) if labels else found


def score(
    dataset: TaggedDataset, classes: list[str], found: Sequence[Detections]
) -> dict[str, Any]:
    """`found` follows the data set's records, and numbers its classes as `classes` does."""
    trained = set(map(folded, classes))
    unknown = [name for name in dataset.tagged_classes if folded(name) not in trained]
    aps: list[float | None] = [None] * len(classes)
    corlocs = aps
    stricter: dict[str, float | None] = {"AP": None, "AP75": None}
    errors = {}
    left_out: Counter[str] = Counter()
    places = scorable(dataset) if dataset.truth else []
    if places:
        own = dataset if classes == dataset.classes else dataset.with_classes(classes)
        ids = [own.records[i]["image_id"] for i in places]
        truth = [own.truth[image_id] for image_id in ids]
        # A detection can be neither right nor wrong for a tag that has no box.
        unboxed = [
            set(own.records[i]["tags"]).difference(objects.tags)
            for i, objects in zip(places, truth, strict=True)
        ]
        left_out.update(classes[label] for labels in unboxed for label in labels)
        found = [_without(found[i], labels) for i, labels in zip(places, unboxed, strict=True)]
        rankings = rank(found, truth, len(classes))
        errors = error_types(found, truth, classes, rankings)
        pairs = zip(found, truth, strict=True)
        corlocs = corloc(((top_box(x, c), c, t) for x, t in pairs for c in t.tags), len(classes))
        if dataset.ap_rule == "coco":
            curves = coco_precisions(found, truth, ids, len(classes))
            aps = [None if curve is None else float(curve[IOU_50]) for curve in curves]
            known = [curve for curve in curves if curve is not None]
            stricter["AP"] = mean_percent([curve.mean() for curve in known])
            stricter["AP75"] = mean_percent([curve[IOU_75] for curve in known])
        else:
            aps = [average_precision(x, dataset.ap_rule == "11-point") for x in rankings]
    return {
        "mAP": mean_percent(aps),
        **(stricter if dataset.ap_rule == "coco" else {}),
        "CorLoc": mean_percent(corlocs),
        "per_class": {
            name: {"AP": percent(ap), "CorLoc": percent(located)}
            for name, ap, located in zip(classes, aps, corlocs, strict=True)
        },
        "error_types": errors,
        "images": len(found),
        "images_left_out": len(dataset.records) - len(found),
        "left_out_by_class": dict(left_out),
        "ap_rule": dataset.ap_rule,
        "classes_not_trained": unknown,
    }


class WeakDetectionEvaluator(DatasetEvaluator):
    """`classes` names the model's classes in order. By default they are the data set's."""

    def __init__(
        self,
        dataset_name: str,
        classes: list[str] | None = None,
        options: ReadOptions | None = None,
    ) -> None:
        self._dataset = load_dataset(dataset_name, options or ReadOptions())
        self._classes = classes or self._dataset.classes
        self.reset()

    def reset(self) -> None:
        self._found: dict[Any, Detections] = {}

    def process(self, inputs: list[Sample], outputs: list[dict[str, Any]]) -> None:
        for sample, output in zip(inputs, outputs, strict=True):
            self._found[sample["image_id"]] = Detections.from_output(output)

    def evaluate(self) -> dict[str, dict[str, float]] | None:
        found = {key: value for part in comm.gather(self._found) for key, value in part.items()}
        if not comm.is_main_process():
            return None
        in_order = [found[record["image_id"]] for record in self._dataset.records]
        result = score(self._dataset, self._classes, in_order)
        figures = {"AP50": result["mAP"], "CorLoc": result["CorLoc"]} | {
            f"{kind}-{name}": value
            for name, values in result["per_class"].items()
            for kind, value in values.items()
        }
        figures |= {key: result[key] for key in ("AP", "AP75") if key in result}
        return {"bbox": {key: np.nan if x is None else x for key, x in figures.items()}}
