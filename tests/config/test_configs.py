import pytest
import torch
from detectron2.config import get_cfg
from helpers import CONFIGS, tiny, weights_of

from wsod2_d2 import add_wsod_config
from wsod2_d2.commands.train import train_run
from wsod2_d2.config.loading import flatten, load_config, to_yaml
from wsod2_d2.errors import UserError

NAMES = sorted(
    path.relative_to(CONFIGS).with_suffix("").as_posix()
    for path in CONFIGS.rglob("*.yaml")
    if not path.name.startswith("Base-")
)
# These step their real networks, from random weights. The rest step the tiny one.
REAL = {"wsod2_voc", "zldn_s_voc", "wsod2_r18_voc", "wsod2_r50_voc"}


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    return train_run(tiny("oicr_voc", {"OUTPUT_DIR": str(tmp_path_factory.mktemp("teacher"))})).root


@pytest.mark.parametrize("name", NAMES)
def test_builds_and_steps(name, teacher, tmp_path):
    cfg = load_config(CONFIGS / f"{name}.yaml")
    overrides = {"OUTPUT_DIR": str(tmp_path), "WSOD.REPORT": False, "SOLVER.MAX_ITER": 2}
    if cfg.WSOD.RECIPE == "retrain" or (name in REAL and cfg.WSOD.RECIPE == "zigzag"):
        overrides["WSOD.TEACHER"] = str(teacher)
    if name in REAL:
        kept = ("WSOD.NETWORK.NAME", "MODEL.ROI_BOX_HEAD.POOLER_RESOLUTION")
        overrides |= {key: flatten(cfg)[key] for key in kept} | {"WSOD.PROPOSALS.COUNT": 4}
    run = train_run(tiny(name, overrides | {"SOLVER.STEPS": (1,)}))
    weights = weights_of(tmp_path)
    assert all(torch.isfinite(x).all() for x in weights.values())
    assert all(
        x.any() for key, x in weights.items() if key.endswith(("classify.bias", "probe.bias"))
    )
    assert run.results()["voc_2012_val"]["images"] == 7
    for path in tmp_path.rglob("*.safetensors"):
        path.unlink()


@pytest.mark.parametrize("name", ["wsod2_voc", "zldn_voc"])
def test_a_stored_config_loads_as_it_was(name, tmp_path):
    cfg = load_config(CONFIGS / f"{name}.yaml", ["OUTPUT_DIR", "2024"])
    (tmp_path / "config.yaml").write_text(to_yaml(cfg))
    assert flatten(load_config(tmp_path / "config.yaml")) == flatten(cfg)


@pytest.mark.parametrize("name", NAMES)
def test_detectron2_loads_it_the_same(name):
    cfg = get_cfg()
    add_wsod_config(cfg)
    cfg.merge_from_file(str(CONFIGS / f"{name}.yaml"))
    assert flatten(cfg) == flatten(load_config(CONFIGS / f"{name}.yaml"))


def test_max_iter_cannot_silently_bend_a_schedule_in_epochs():
    with pytest.raises(UserError, match="Change SOLVER.EPOCHS"):
        load_config(CONFIGS / "fast.yaml", ["SOLVER.MAX_ITER", "1000"])
