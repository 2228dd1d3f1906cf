import json
import shutil

import numpy as np
import pytest
import torch
from detectron2.structures import Boxes, Instances
from helpers import assert_same_weights, tiny, write_boxes

from wsod2_d2 import load_dataset
from wsod2_d2.commands.train import train_run
from wsod2_d2.config.loading import changed
from wsod2_d2.data.records import TrueBoxes
from wsod2_d2.errors import UserError
from wsod2_d2.fast.augmentation import TokenPhoto
from wsod2_d2.fast.spreading import confident_boxes, ellipse_masks, given_tags
from wsod2_d2.mining.pseudo_boxes import with_drawn
from wsod2_d2.recipes import estimating, few_boxes
from wsod2_d2.structures import Scored


def config(out, boxes, **more):
    return tiny("fast", {"OUTPUT_DIR": str(out), "WSOD.BOXES": str(boxes), **more})


def stages(run):
    return {path.parent.name for path in run.root.glob("stages/*/done.json")}


def spy(monkeypatch, module, name):
    """The second argument of each call: the records to train on."""
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *a, **k: calls.append(a[1]) or real(*a, **k))
    return calls


def test_a_boxs_score_is_shared_among_the_tags():
    scored = Scored(np.float32([[0.1, 0.5, 0.3], [0, 0.2, 0]]), np.zeros((2, 1, 4)))
    expected = [[0.9 / 4, 0, 0.9 * 3 / 4], [0, 0, 0]]
    np.testing.assert_allclose(given_tags(scored, [0, 2]).scores, expected, atol=1e-6)


def test_each_tag_keeps_its_best_box_and_the_confident_separate_ones():
    boxes = np.float32([[0, 0, 9, 9], [1, 0, 9, 9], [2, 2, 4, 4], [20, 0, 29, 9], [40, 0, 49, 9]])
    scores = np.float32([[0.64, 0.6, 0.4, 0.25, 0.23], [0, 0, 0, 0, 0.001]]).T
    found = confident_boxes(Scored(scores, boxes[:, None]), [0, 1])
    assert found["boxes"].tolist() == boxes[[0, 3, 4]].tolist()
    assert found["tag_places"].tolist() == [0, 0, 1]


def test_masks_are_ellipses_with_small_objects_in_front():
    large, small, tiny_box = ellipse_masks(
        np.float32([[0, 0, 10, 6], [4, 2, 6, 4], [11.1, 0.1, 11.3, 0.2]]), (7, 12)
    )
    for y, x in np.ndindex(7, 12):
        assert small[y, x] == (x in (4, 5) and y in (2, 3))
        inside = ((x - 4.5) / 5) ** 2 + ((y - 2.5) / 3) ** 2 <= 1
        assert large[y, x] == (inside and not small[y, x])
    assert np.argwhere(tiny_box).tolist() == [[0, 11]]


def test_unboxed_tags_and_crowds_are_neither_objects_nor_background():
    drawn = TrueBoxes.from_rows([((0, 0, 4, 4), 0, False), ((4, 4, 8, 8), 1, True)])
    mined = with_drawn({"tags": [0, 2], "drawn": drawn})["mined"]
    target = Instances(
        (8, 8),
        gt_boxes=Boxes(torch.from_numpy(mined.boxes)),
        gt_classes=torch.from_numpy(mined.classes),
        weights=torch.from_numpy(mined.weights),
    )
    proposals = Instances((8, 8), proposal_boxes=target.gt_boxes)
    photo = TokenPhoto.of(torch.ones(5, 4, 4), proposals, target, 2)
    assert (photo.classes.tolist(), photo.unboxed, photo.masks.sum()) == ([0], (1, 2), 4)


def test_drawn_boxes_reach_training_and_no_other_true_box_does(tmp_path, monkeypatch):
    calls, dataset = spy(monkeypatch, few_boxes, "train"), load_dataset("voc_2012_train")
    folds = spy(monkeypatch, estimating, "trained_model")
    scored = spy(monkeypatch, estimating, "map_photos")
    boxed = [record for record in dataset.records if record["tags"]][:10]
    run = train_run(config(tmp_path / "run", write_boxes(tmp_path / "b.json", dataset, boxed)))
    assert "heat" not in stages(run) and {"boxes", "spread", "estimate"} <= stages(run)
    ids = {record["image_id"] for record in boxed}
    assert {record["image_id"] for record in calls[0]} == ids
    for record in calls[1]:
        mined, truth = record["mined"], dataset.truth[record["image_id"]]
        assert sorted(set(mined.classes)) == record["tags"]
        is_true = [box in truth.boxes.tolist() for box in mined.boxes.tolist()]
        assert all(is_true) if record["image_id"] in ids else not any(is_true)
    for trained_on, held_out in zip(folds, scored, strict=True):
        assert {record["image_id"] for record in trained_on} == ids - {
            record["image_id"] for record in held_out
        }
    assert len(folds) == 2 and list(run.estimate()) == run.classes
    page = (run.root / "report.html").read_text()
    assert "Estimated from your boxes" in page and "Box more photos of" in page


def test_a_class_without_boxes_keeps_the_pseudo_boxes_of_a_run_without_any(tmp_path, monkeypatch):
    from wsod2_d2.recipes import training

    dataset, plain = load_dataset("voc_2012_train"), spy(monkeypatch, training, "trained_model")
    train_run(config(tmp_path / "tags", "", **{"WSOD.REPORT": False, "WSOD.FAST.DRAFT_SHARE": 0}))
    before = {record["image_id"]: record["mined"] for record in plain[-1]}
    calls = spy(monkeypatch, few_boxes, "train")
    boxes = write_boxes(tmp_path / "b.json", dataset, dataset.records[:9], only=["ball"])
    run = train_run(config(tmp_path / "run", boxes))
    for record in calls[-1]:
        ours, theirs = (x.of_classes([1, 2]) for x in (record["mined"], before[record["image_id"]]))
        assert ours.boxes.tolist() == theirs.boxes.tolist()
        assert not len(ours.boxes) or np.array_equal(ours.masks, theirs.masks)
    assert run.estimate()["tent"] == {"boxed_photos": 0, "AP": None, "needs_more": True}


def test_with_every_photo_boxed_the_tags_need_no_contrast(tmp_path):
    dataset = load_dataset("voc_2012_train")
    balls = [record for record in dataset.records if record["tags"] == [0]]
    boxes = write_boxes(tmp_path / "data" / "b.json", dataset, balls)
    data = {"DATASETS.TRAIN": [str(boxes)], "DATASETS.TEST": []}
    with pytest.raises(UserError, match="Every photo is tagged"):
        train_run(config(tmp_path / "run", "", **data))
    run = train_run(config(tmp_path / "run", boxes, **data))
    assert stages(run) == {"prepare", "tags", "train", "estimate", "evaluate", "report"}


def test_resuming_goes_by_the_boxes_and_not_by_their_file(tmp_path):
    dataset = load_dataset("voc_2012_train")
    boxes = write_boxes(tmp_path / "b.json", dataset, dataset.records[:9])
    cfg = config(tmp_path / "run", boxes, **{"WSOD.REPORT": False})
    shutil.copytree(train_run(cfg).root, tmp_path / "whole")
    for stage in ("spread", "train"):
        shutil.rmtree(tmp_path / "run" / "stages" / stage)
    (tmp_path / "run" / "models" / "train.safetensors").unlink()
    content = json.loads(boxes.read_text())
    content["annotations"].reverse()
    (tmp_path / "moved.json").write_text(json.dumps(content))
    train_run(changed(cfg, {"WSOD.BOXES": str(tmp_path / "moved.json")}), resume=True)
    assert_same_weights(tmp_path / "run", tmp_path / "whole")
    content["annotations"][0]["bbox"][0] += 1
    boxes.write_text(json.dumps(content))
    for other in (str(boxes), ""):
        with pytest.raises(UserError, match="the drawn boxes have changed"):
            train_run(changed(cfg, {"WSOD.BOXES": other}), resume=True)


def test_the_papers_take_no_boxes():
    with pytest.raises(UserError, match="Only the fast recipe"):
        tiny("oicr_voc_cpu", {"WSOD.BOXES": "b.json"})
