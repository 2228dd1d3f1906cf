from pathlib import Path

import pytest

from wsod2_d2.data.scenes import write_scenes

SHARED = Path(__file__).resolve().parents[2] / "shared"


@pytest.fixture(scope="session", autouse=True)
def scenes(tmp_path_factory):
    """A private cache, and generated scenes under the names voc_2012_train and voc_2012_val."""
    root = tmp_path_factory.mktemp("scenes")
    write_scenes(root / "VOC2012", {"train": 24, "val": 7})
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WSOD2_CACHE", str(root / "cache"))
        patch.setenv("DETECTRON2_DATASETS", str(root))
        yield root / "VOC2012"


@pytest.fixture
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the real samples in ../shared")
    return SHARED


@pytest.fixture
def voc_slice(shared, monkeypatch):
    monkeypatch.setenv("DETECTRON2_DATASETS", str(shared / "voc2007-slice"))
    return shared / "voc2007-slice" / "VOC2007"
