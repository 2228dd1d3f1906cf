"""A GPU against the CPU. These are skipped on a machine without one."""

import warnings

import numpy as np
import onnxruntime
import pytest
import torch
from detectron2.utils.events import EventStorage
from helpers import ROOT, assert_same_weights, tiny, write_boxes
from PIL import Image

from wsod2_d2 import Detector, MinedBoxes, load_dataset
from wsod2_d2.commands.export import export_detector
from wsod2_d2.commands.train import train_run
from wsod2_d2.config.loading import changed, stage_config
from wsod2_d2.engine.trainer import Trainer
from wsod2_d2.loading.mapper import build_mapper
from wsod2_d2.modeling.networks import DINOV2_SMALL
from wsod2_d2.models import new_model

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

STEPS = ["wsddn_voc", "oicr_voc", "wsod2_voc", "zldn_voc", "retrain_voc", "fast:HEAT", "fast"]
STEPS += ["wsddn_voc_cpu", "wsod2_voc_cpu", "zldn_voc_cpu"]
RESNET = {"WSOD.NETWORK.NAME": "resnet18", "WSOD.NETWORK.STRIDE": 16}


@pytest.fixture(autouse=True)
def true_float32(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


def step_of(name, overrides):
    """A config, and two samples that its heads can train on."""
    name, _, stage = name.partition(":")
    cfg = tiny(name, {"WSOD.NETWORK.DROPOUT": 0.0} | overrides)  # the devices draw it differently
    cfg = stage_config(cfg, stage) if stage else cfg
    torch.manual_seed(0)
    model = new_model(cfg)
    mapper = build_mapper(cfg, [model], is_train=True)
    records = [r for r in load_dataset("voc_2012_train").records if r["tags"]][:2]
    if cfg.MODEL.ROI_HEADS.NAME in ("ZLDNROIHeads", "LightROIHeads"):
        box, one = np.float32([[20, 10, 100, 90]]), np.ones(1, np.int64)
        mined = MinedBoxes(box, one, np.ones(1, np.float32), one, np.ones((1, 7, 9), bool))
        records = [record | {"mined": mined} for record in records]
    samples = [mapper(record | {"seed": 0}) for record in records]
    if model.frozen:  # rounding would change the feature regions
        samples = [sample | {"frozen": model.frozen.of(sample)} for sample in samples]
    return cfg, model, samples


def on_gpu(cfg, model, precision):
    keys = {"SOLVER.AMP.ENABLED": precision != "float32", "MODEL.DEVICE": "cuda"}
    twin = new_model(changed(cfg, keys | {"SOLVER.AMP.DTYPE": "bfloat16"}))
    twin.load_state_dict(model.state_dict())
    return twin


def losses_and_gradient(model, samples):
    torch.manual_seed(1)
    model.roi_heads.alpha = 0.5
    with EventStorage():
        losses = model.train()(samples)
    sum(losses.values()).backward()
    gradients = [p.grad.flatten() for p in model.parameters() if p.requires_grad]
    return torch.stack(list(losses.values())).detach().cpu(), torch.cat(gradients).cpu().double()


@pytest.mark.parametrize("precision, tolerance", [("float32", 1e-3), ("bfloat16", 0.2)])
@pytest.mark.parametrize("name, overrides", [*((n, {}) for n in STEPS), ("wsod2_voc", RESNET)])
def test_a_step_is_the_cpus(name, overrides, precision, tolerance):
    cfg, model, samples = step_of(name, overrides)
    twin = on_gpu(cfg, model, precision)
    pairs = zip(*(losses_and_gradient(m, samples) for m in (twin, model)), strict=True)
    errors = [float((ours - cpus).norm() / cpus.norm()) for ours, cpus in pairs]
    print(f"{name} {precision}: losses differ by {errors[0]:.0e}, gradients by {errors[1]:.0e}")
    assert errors[0] < tolerance / 4 and errors[1] < tolerance


@pytest.mark.parametrize("name", STEPS)
def test_a_step_waits_for_the_gpu_once_an_image_at_most(name):
    cfg, model, samples = step_of(name, {})
    twin = on_gpu(cfg, model, "bfloat16")
    losses_and_gradient(twin, samples)
    with EventStorage(), warnings.catch_warnings(record=True, action="always") as waits:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            sum(twin(samples).values()).backward()
        finally:
            torch.cuda.set_sync_debug_mode("default")
    places = [f"{w.filename}:{w.lineno}" for w in waits if "called a synchr" in str(w.message)]
    assert len(places) == len(samples) * name.startswith(("oicr", "wsod2")), places


def assert_detects_alike(run, photos, changes=None):
    keys = {"SOLVER.AMP.ENABLED": False} | (changes or {})
    detectors = (Detector.load(run.root, keys | {"MODEL.DEVICE": x}) for x in ("cuda", "cpu"))
    scores = ([found.scores[:3] for found in detector(photos, 0)] for detector in detectors)
    torch.testing.assert_close(*scores, rtol=0.02, atol=1e-5)


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("name", ["wsod2_voc", "zldn_voc", "wsod2_voc_cpu", "fast", "accurate"])
def test_a_run_from_a_gpu_detects_alike_on_a_cpu(name, dtype, tmp_path):
    keys = {"MODEL.DEVICE": "cuda", "SOLVER.AMP.ENABLED": True, "SOLVER.AMP.DTYPE": dtype}
    run = train_run(tiny(name, keys | {"OUTPUT_DIR": str(tmp_path), "DATALOADER.NUM_WORKERS": 2}))
    assert_detects_alike(run, [load_dataset("voc_2012_val").records[0]["file_name"]])


@pytest.mark.parametrize("boxed_photos", [0, 9])
def test_the_pretrained_head_trains_tiles_and_exports_from_a_gpu(boxed_photos, tmp_path):
    dataset = load_dataset("voc_2012_train")
    boxes = write_boxes(tmp_path / "boxes.json", dataset, dataset.records[:boxed_photos])
    keys = {"MODEL.DEVICE": "cuda", "SOLVER.AMP.ENABLED": True, "OUTPUT_DIR": str(tmp_path / "run")}
    keys |= {"WSOD.NETWORK.NAME": DINOV2_SMALL, "WSOD.NETWORK.STRIDE": 14, "INPUT.LONG_SIDE": 140}
    keys |= {"WSOD.FAST.HEAD_WEIGHTS": str(ROOT / "wsod2_d2/fast/pretrained_head.safetensors")}
    run = train_run(tiny("fast", keys | {"WSOD.BOXES": str(boxes) if boxed_photos else ""}))
    photos = [Image.open(record["file_name"]) for record in dataset.records[:11]]
    photos[3] = photos[3].resize((200, 300))
    assert_detects_alike(run, photos, {"TEST.TILES": "always", "TEST.INT8": False})
    export_detector(run.root, tmp_path / "model.onnx")
    graph = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    _, scores, _ = graph.run(None, {"image": np.asarray(photos[0])})
    found = Detector.load(run.root, {"TEST.TILES": "never", "SOLVER.AMP.ENABLED": False})
    assert scores[0] == pytest.approx(found(photos[0], 0).scores[0].item(), rel=0.05)


def test_a_run_resumes_on_a_gpu(tmp_path, monkeypatch):
    def run(folder):
        keys = {"MODEL.DEVICE": "cuda", "OUTPUT_DIR": str(tmp_path / folder)}
        return train_run(tiny("wsod2_voc", keys | {"WSOD.REPORT": False}), resume=True).root

    def stop_early(trainer, step=Trainer.run_step):
        trainer._signalled = trainer.iter == 1
        step(trainer)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Trainer, "run_step", stop_early)
        run("stopped")
    assert_same_weights(run("whole"), run("stopped"), 1e-3)
