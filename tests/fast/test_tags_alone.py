"""What the default recipe decides by itself: whole objects, wrong tags, crowds and its scale."""

import json

import cv2
import numpy as np
import pytest
import scipy.sparse
from helpers import CONFIGS, assert_same_weights, tiny, write_boxes
from PIL import Image

from wsod2_d2 import Detector, load_dataset
from wsod2_d2.commands.train import train_run
from wsod2_d2.config.loading import changed, load_config
from wsod2_d2.fast.crowds import Crowd, sources_by_class
from wsod2_d2.fast.detector_head import Predictions
from wsod2_d2.fast.mistagged import LeaveOneOut, mistagged
from wsod2_d2.fast.whole_objects import hot_objects, trusted_classes
from wsod2_d2.mining.pseudo_boxes import with_mined
from wsod2_d2.ops.boxes import pairwise_iou
from wsod2_d2.recipes import self_training
from wsod2_d2.recipes.choosing_scale import chosen_side
from wsod2_d2.run_folder import Run


def test_leave_one_out_scores_are_those_of_refitting():
    rng = np.random.default_rng(0)
    features, targets = rng.normal(size=(12, 4)), rng.integers(2, size=(12, 3)).astype(float)
    scores = LeaveOneOut(features, scipy.sparse.csr_array(targets)).scores(slice(2, 9))
    for row, found in enumerate(scores, 2):
        x, y = np.delete(features, row, 0), np.delete(targets, row, 0)
        weights = np.linalg.solve(x.T @ x + 2 * np.eye(4), x.T @ y)
        np.testing.assert_allclose(found, features[row] @ weights)


def test_swapped_tags_are_found_and_a_rare_class_is_spared():
    rng = np.random.default_rng(0)
    looks = np.repeat([0, 1, 3], 40)  # the last are negatives
    means = rng.normal(size=(4, 32))[looks] + rng.normal(0, 0.5, (120, 32))
    tags = [[look] if look < 3 else [] for look in looks]
    assert mistagged(means, tags, 3) == {}
    tags[0], tags[41], tags[42], tags[90] = [1], [0], [], [0]
    tags[5] = tags[6] = [2]  # they look like the first class, and are all that there is of theirs
    assert mistagged(means, tags, 3) == {0: 0, 41: 1, 42: 1, 90: 3}


def animal_and_heat(hot_rows):
    """One object on a 10 x 10 grid, whose patches all predict it."""
    on_object, heat = np.zeros((2, 10, 10), np.float32)
    on_object[1:9, 3:7], heat[hot_rows, 3:7] = 0.9, 1
    box, part = np.float32([3, 1, 7, 9]), np.float32([3, 1, 7, 3])
    patch_boxes = np.where(on_object.reshape(-1, 1) > 0, box, np.float32([0, 0, 1, 1]))
    scores, boxes = np.float32([[0.1], [0.6]]), np.stack([part, box])
    return Predictions((10, 10), scores, boxes, on_object.reshape(-1, 1), patch_boxes), heat[None]


def test_heat_on_most_of_an_object_takes_its_box_and_heat_on_a_vest_does_not():
    most, vest = (hot_objects(*animal_and_heat(rows)) for rows in (slice(1, 8), slice(2, 5)))
    assert most["boxes"].tolist() == [[3, 1, 7, 9]] and most["masks"].sum() == 32
    np.testing.assert_allclose(most["evidence"], [[0.9, 7 / 8, 0.6]], atol=1e-4)
    assert trusted_classes([([0], most), ([1], vest)], 3).tolist() == [True, False, False]


@pytest.mark.parametrize("seed", range(4))
def test_a_crowds_objects_lie_where_their_labels_say(seed, tmp_path):
    pixels = np.zeros((140, 210, 3), np.uint8)
    pixels[28:112, 70:126, 0] = 255
    Image.fromarray(pixels).save(tmp_path / "a.png")
    found = {"boxes": np.float32([[70, 28, 126, 112]]), "tag_places": np.array([0])}
    found["masks"] = pixels[None, 7::14, 7::14, 0] > 0
    record = with_mined({"file_name": tmp_path / "a.png", "tags": [2], "scores": [1]}, found)
    (sources,) = sources_by_class([record])
    crowd = Crowd(sources[0], (140, 210), np.random.default_rng(seed))
    crowd.fill(sources)
    labels, boxed = crowd.labels((140, 210)), np.zeros((140, 210), bool)
    for x1, y1, x2, y2 in labels["boxes"].round().astype(int):
        boxed[y1:y2, x1:x2] = True
    assert len(labels["boxes"]) > 1 and set(labels["classes"]) == {2}
    for painted in (crowd.pixels[..., 0] > 127, labels["masks"].any(axis=0)):
        assert (painted & boxed).sum() > 0.9 * (painted | boxed).sum()


def test_crowds_are_trained_on_and_come_out_the_same_each_time(tmp_path, monkeypatch):
    def whole_masks(boxes, predicted):  # an untrained head has none
        return np.ones((len(boxes), *predicted.grid), bool)

    monkeypatch.setattr(self_training, "masks_of", whole_masks)
    runs = [
        train_run(
            tiny(
                "fast",
                {"OUTPUT_DIR": str(tmp_path / str(i)), "WSOD.FAST.CROWDS": x, "WSOD.REPORT": False},
            )
        )
        for i, x in enumerate((0.5, 0.5, 0.0))
    ]
    assert len(list(runs[0].stage("crowds").glob("*.jpg"))) == 12
    assert_same_weights(runs[0].root, runs[1].root)
    with pytest.raises(AssertionError):
        assert_same_weights(runs[0].root, runs[2].root)


@pytest.mark.parametrize(("usual", "chosen"), [(64, 144), (128, 128)])
def test_small_drawn_boxes_raise_the_scale_if_the_photos_have_the_pixels(usual, chosen, tmp_path):
    dataset = load_dataset("voc_2012_train")
    keys = {"INPUT.LONG_SIDE": usual, "WSOD.FAST.SIDES": (usual, 320), "WSOD.REPORT": False}
    boxes = write_boxes(tmp_path / "boxes.json", dataset, dataset.records[:9])
    cfg = tiny("fast", keys | {"OUTPUT_DIR": str(tmp_path / "run"), "WSOD.BOXES": str(boxes)})
    train_run(cfg)
    assert chosen == Run.open(tmp_path / "run").cfg.INPUT.LONG_SIDE
    assert chosen == train_run(cfg, resume=True).cfg.INPUT.LONG_SIDE


def creature(rng, kind, size, side=448):
    """A furry body on legs, on grass. The two kinds differ only in their heads."""
    shades = rng.uniform(-25, 25, (4, 4, 3)) + (110, 150, 100)
    image = cv2.resize(shades, (side, side)) + rng.normal(0, 5, (side, side, 1))
    unit = size * side * rng.uniform(0.8, 1.2) / 10
    corner, way = rng.uniform(0.03 * side, 0.97 * side - 10 * unit, 2), rng.choice([-1, 1])
    body, head = np.zeros((2, side, side), np.uint8)

    def oval(mask, x, y, *radii):
        centre = corner + unit * np.array([5 + way * (x - 5), y])
        cv2.ellipse(mask, (tuple(centre), tuple(2 * unit * np.array(radii)), 0), 1, -1)

    oval(body, 4, 4.5, 4, 2.2)
    for x in (1.5, 2.8, 5.2, 6.5):
        oval(body, x, 7, 0.5, 2)
    oval(head, 8.3, 2.5, 1.7, 1.7)
    fur = cv2.blur(rng.normal(0, 40, (side, side)), (2, 6))[..., None] + (120, 80, 50)
    image[body > 0] = (fur + rng.uniform(-20, 20))[body > 0]
    image[head > 0] = {"red": (220, 50, 40), "white": (235, 235, 225)}[kind]
    x, y, width, height = cv2.boundingRect(body | head)
    return image.clip(0, 255).astype(np.uint8), [x, y, x + width, y + height]


def class_folders(root, count, size):
    rng = np.random.default_rng(0)
    for kind in ("red", "white"):
        (root / kind).mkdir(parents=True)
        for index in range(count):
            Image.fromarray(creature(rng, kind, size)[0]).save(root / kind / f"{index}.png")
    return root


def real_config(changes):
    """The real backbone and the packaged head, on small views."""
    keys = {"MODEL.DEVICE": "cpu", "INPUT.LONG_SIDE": 224, "WSOD.REPORT": False, "SEED": 0}
    keys |= {f"{x}SOLVER.STEP_LIMITS": (150, 150) for x in ("", "WSOD.STAGES.HEAT.")}
    return changed(load_config(CONFIGS / "fast.yaml"), keys | changes)


def test_classes_that_differ_in_a_part_get_whole_boxes_despite_a_wrong_tag(tmp_path):
    photos = class_folders(tmp_path / "photos", 20, size=0.55)
    wrong = (photos / "red/0.png").rename(photos / "white/wrong.png")
    keys = {
        "DATASETS.TRAIN": [str(photos)],
        "DATASETS.TEST": [],
        "OUTPUT_DIR": str(tmp_path / "run"),
    }
    run, rng, right = train_run(real_config(keys)), np.random.default_rng(1), 0
    assert (run.root / "mistagged.csv").read_text("utf-8").splitlines()[1:] == [
        f"{wrong},white,red"
    ]
    detector, exact = (Detector.load(run.root, {"TEST.INT8": x}) for x in (True, False))
    for label, kind in [*enumerate(run.classes)] * 5:
        image, box = creature(rng, kind, 0.55)
        best = detector(image, 0)[:1]
        iou = pairwise_iou(best.pred_boxes.tensor.numpy(), np.float32([box])).item()
        right += iou > 0.5 and best.pred_classes.item() == label
    assert right >= 9, json.loads((run.stage("mine") / "classes.json").read_text())
    assert 0 < abs(exact(image, 0).scores[0] - best.scores[0]) < 0.1


@pytest.mark.parametrize(("size", "side"), [(0.55, 224), (0.12, 392)])
def test_only_small_objects_raise_the_scale(size, side, tmp_path):
    records = load_dataset(str(class_folders(tmp_path, 8, size))).records
    cfg = real_config({"WSOD.FAST.SIDES": (224, 392), "MODEL.ROI_HEADS.NUM_CLASSES": 2})
    assert chosen_side(cfg, records) == side
