import pytest
from helpers import CONFIGS, tiny

from wsod2_d2.commands.train import train_run
from wsod2_d2.config.loading import load_config
from wsod2_d2.recipes import timing


@pytest.mark.parametrize(
    "name, device, seconds, text",
    [
        ("wsod2_voc", "cpu", 20, "under a minute."),
        ("wsod2_voc", "cpu", 5400, "about 90 minutes."),
        ("wsod2_voc", "cuda", 3e5, "about 3 days."),
        ("wsod2_voc", "cpu", 3e6, "use the config wsod2_voc_cpu."),
        ("zldn_voc", "cpu", 1e5, "use the config zldn_voc_cpu."),
        ("zldn_voc_cpu", "cpu", 1e5, "about 28 hours."),
    ],
)
def test_days_on_a_cpu_name_the_cpu_config(name, device, seconds, text):
    cfg = load_config(CONFIGS / f"{name}.yaml", ["MODEL.DEVICE", device])
    assert timing.describe(seconds, cfg).endswith(text)


def test_the_estimate_counts_every_photo_and_view_before_any_stage(tmp_path, monkeypatch):
    def stop(seconds, cfg):
        raise SystemExit(seconds)

    monkeypatch.setattr(timing, "_mean_seconds", lambda work, items: 1.0)
    monkeypatch.setattr(timing.Stopwatch, "filling_cache", lambda *_, is_train: 0.25)
    monkeypatch.setattr(timing, "describe", stop)
    keys = {
        "SOLVER.MAX_ITER": 1000,
        "TEST.AUG.MIN_SIZES": (48, 64, 80),
        "OUTPUT_DIR": str(tmp_path),
    }
    with pytest.raises(SystemExit) as estimate:
        train_run(tiny("wsod2_voc", keys))
    assert estimate.value.code == 0.5 + 1000 * 4 + 7 * 3 * 2
    assert not (tmp_path / "stages").exists()
