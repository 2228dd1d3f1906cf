import json

import numpy as np
import plain
import pytest
import torch
from detectron2.data import build_detection_test_loader, build_detection_train_loader
from detectron2.engine import DefaultTrainer
from detectron2.utils.events import EventStorage
from helpers import assert_same_weights, tiny
from rank_work import mined_records, record_what_is_trained_on

from wsod2_d2 import (
    AlphaDecayHook,
    CurriculumSampler,
    Detector,
    FeatureMaskingHook,
    WeakDatasetMapper,
    WeakDetectionEvaluator,
    load_dataset,
)
from wsod2_d2.commands.train import train_run
from wsod2_d2.config.loading import changed
from wsod2_d2.data.scenes import write_scenes
from wsod2_d2.engine.launch import Cluster, launch
from wsod2_d2.engine.stages import map_photos, stored_results
from wsod2_d2.modeling.selection import Selection
from wsod2_d2.models import new_model
from wsod2_d2.papers import hooks
from wsod2_d2.papers.masking import random_regions
from wsod2_d2.papers.zldn import ZLDNROIHeads
from wsod2_d2.recipes import zigzag
from wsod2_d2.recipes.evaluating import detect_and_score
from wsod2_d2.structures import Scored


def test_no_pair_is_trained_on_before_its_fold_and_every_admitted_pair_is(tmp_path):
    launch(record_what_is_trained_on, tiny("zldn_voc", {"OUTPUT_DIR": str(tmp_path)}), Cluster(2))
    by_rank = [json.loads((tmp_path / f"{rank}.json").read_text()) for rank in (0, 1)]
    assert all(by_rank)
    assert {tuple(row) for rows in by_rank for row in rows} == {
        (kind, fold, record["image_id"], tag)
        for kind in ("stock", "ours")
        for fold in (1, 2, 3)
        for record in mined_records()
        for tag, own in zip(record["tags"], record["mined"].folds, strict=True)
        if own <= fold
    }


def test_masked_regions_have_the_ratio_and_shape_and_lie_inside():
    torch.manual_seed(0)
    regions = random_regions(torch.tensor([[10.0, 20, 210, 120]] * 500), 0.25)
    torch.testing.assert_close(regions[:, 2:] - regions[:, :2], torch.tensor([[100.0, 50]] * 500))
    assert regions.min(0).values[:2].floor().tolist() == [10, 20]
    assert regions.max(0).values[2:].ceil().tolist() == [210, 120]


@pytest.mark.parametrize("seed", range(6))
def test_masking_zeroes_the_right_cells_and_only_in_training(seed, monkeypatch):
    cfg = tiny("zldn_voc", {"INPUT.MIN_SIZE_TRAIN": (224,), "INPUT.MIN_SIZE_TEST": 224})
    model, hook = new_model(cfg), FeatureMaskingHook(ratio=0.25)
    hook.trainer = type("Trainer", (), {"model": model})
    hook.before_train()
    model.backbone.register_forward_hook(lambda _, __, out: {"features": out["features"] + 1})
    maps = []
    model.roi_heads.regions.pool.register_forward_pre_hook(lambda _, args: maps.append(args[0]))
    # Each region starts at its box's top left corner.
    monkeypatch.setattr(torch, "rand", torch.zeros)
    record = next(r for r in mined_records() if len(r["tags"]) == 2)
    record |= {"seed": seed, "fold": 1}
    record["mined"].folds[:] = 1, 2
    sample = WeakDatasetMapper(cfg, True)(record)
    with EventStorage():
        model([sample])
    model.eval()([WeakDatasetMapper(cfg, False)(record)])

    left = 288 - 120 if sample["view"].flipped else 20
    expected = plain.masked_cells([left, 40, left + 50, 110], 16, (14, 18))
    assert {tuple(cell) for cell in (maps[0] == 0).all(0).nonzero().tolist()} == expected
    assert maps[1].all()


def test_planted_scores_put_clean_images_first_and_corloc_rises(tmp_path, monkeypatch):
    """A third of the photos get scores on the object, and the rest diffuse ones on half of it."""
    write_scenes(tmp_path / "VOC2012", {"train": 90, "val": 2})
    monkeypatch.setenv("DETECTRON2_DATASETS", str(tmp_path))
    truth, mine = load_dataset("voc_2012_train").truth, zigzag.mine

    def is_clean(record):
        return int(record["image_id"][-4:]) % 3 == 0

    def planted(teacher, records, classes, miner, folder):
        if isinstance(teacher.models[0].roi_heads, ZLDNROIHeads):
            return mine(teacher, records, classes, miner, folder)

        def work(record, sample):
            rng, objects = np.random.default_rng(0), truth[record["image_id"]]
            boxes = np.array([objects.boxes[objects.classes == c][0] for c in record["tags"]])
            if not is_clean(record):
                boxes[:, 2] -= (boxes[:, 2] - boxes[:, 0]) * 0.65
            scores = np.full((20, len(boxes)), 0.001 if is_clean(record) else 0.5)
            scores[0] = 1
            jittered = (boxes + rng.uniform(-1, 1, (20, *boxes.shape))).astype(np.float32)
            return miner(Scored(scores, jittered), (sample["height"], sample["width"]), Selection())

        return map_photos(folder, records, WeakDatasetMapper(teacher.cfg, False), work, workers=0)

    monkeypatch.setattr(zigzag, "mine", planted)
    overrides = {
        "OUTPUT_DIR": str(tmp_path / "run"),
        "MODEL.BACKBONE.FREEZE_AT": 0,
        "INPUT.MIN_SIZE_TRAIN": (112,),
        "INPUT.MIN_SIZE_TEST": 112,
        "SOLVER.OPTIMIZER": "adamw",
        "SOLVER.BASE_LR": 0.001,
        "SOLVER.EPOCHS": 6,
        "SOLVER.STEPS": (3,),
        "SOLVER.IMS_PER_PASS": 4,
        "WSOD.NETWORK.STRIDE": 8,
        "WSOD.NETWORK.DROPOUT": 0.0,
        "WSOD.PROPOSALS.METHOD": "selective-search",
        "WSOD.PROPOSALS.COUNT": 40,
    }
    run = train_run(tiny("zldn_voc", overrides))
    tagged = [r for r in load_dataset("voc_2012_train").records if r["tags"]]
    ease = {True: [], False: []}
    for record, found in zip(tagged, stored_results(run.stage("mine")), strict=True):
        ease[is_clean(record)] += found["meas"].tolist()
    assert min(ease[True]) > max(ease[False])
    diagnostics = json.loads((run.root / "diagnostics.json").read_text())
    first = [fold["CorLoc_mined"] for fold in diagnostics["folds"]]
    assert first[0] > 75 and first[2] == 0
    overall = diagnostics["CorLoc_after_each_model"]
    assert overall[0] < overall[1] < overall[2] and overall[3] > 85, overall
    assert (run.root / "drawings" / "easiest_and_hardest.jpg").is_file()


def test_a_finished_wsddn_stands_in_for_the_first_stage(tmp_path):
    whole = train_run(tiny("zldn_voc", {"OUTPUT_DIR": str(tmp_path / "whole")}))
    as_stage = {
        "OUTPUT_DIR": str(tmp_path / "wsddn"),
        "INPUT.MIN_SIZE_TRAIN": (64,),
        "SOLVER.EPOCHS": 0.5,
        "TEST.AUG.ENABLED": False,
    }
    train_run(tiny("wsddn_voc", as_stage))
    overrides = {"OUTPUT_DIR": str(tmp_path / "rest"), "WSOD.TEACHER": str(tmp_path / "wsddn")}
    rest = train_run(tiny("zldn_voc", overrides))
    assert not rest.stage("wsddn").exists()
    whole.weights("wsddn").unlink()
    assert_same_weights(whole.root, rest.root)


@pytest.mark.parametrize("meta_architecture", ["WeakRCNN", "GeneralizedRCNN"])
@pytest.mark.parametrize("name", ["zldn_voc", "wsod2_voc"])
def test_the_parts_work_in_a_stock_trainer(name, meta_architecture, tmp_path, monkeypatch):
    """As docs/plugin.md shows it."""
    own = {"MODEL.META_ARCHITECTURE": meta_architecture, "TEST.AUG.ENABLED": False}
    cfg = tiny(name, own | {"OUTPUT_DIR": str(tmp_path)})
    sampler = CurriculumSampler(mined_records(), folds=[1, 2, 3], epochs=0.1, batch_size=4)
    masked = []
    monkeypatch.setattr(hooks, "mask_regions", lambda one, *_: masked.append(1) or one)

    class Stock(DefaultTrainer):
        @classmethod
        def build_train_loader(cls, cfg):
            order = {"sampler": sampler, "aspect_ratio_grouping": False} if "zldn" in name else {}
            records = sampler.records if order else load_dataset("voc_2012_train").records
            return build_detection_train_loader(
                records, mapper=WeakDatasetMapper(cfg, True), total_batch_size=4, **order
            )

        @classmethod
        def build_test_loader(cls, cfg, name):
            return build_detection_test_loader(
                load_dataset(name).records, mapper=WeakDatasetMapper(cfg, False)
            )

        @classmethod
        def build_evaluator(cls, cfg, name):
            return WeakDetectionEvaluator(name)

    trainer = Stock(cfg)
    trainer.register_hooks([FeatureMaskingHook(cfg) if "zldn" in name else AlphaDecayHook(cfg)])
    trainer.train()
    assert trainer.model.roi_heads.predictors["classify"].bias.any()
    ours = new_model(changed(cfg, {"MODEL.META_ARCHITECTURE": "WeakRCNN"}))
    ours.load_state_dict(trainer.model.state_dict())
    val = load_dataset("voc_2012_val")
    _, expected = detect_and_score(Detector(cfg, [ours], val.classes), val, tmp_path / "ours")
    assert trainer._last_eval_results["bbox"]["AP50"] == pytest.approx(expected["mAP"])
    assert expected["mAP"] > 0
    assert len(masked) == 16 if "zldn" in name else trainer.model.roi_heads.alpha == 0.25
