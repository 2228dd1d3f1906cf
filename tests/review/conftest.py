import shutil

import numpy as np
import pytest
from helpers import tiny
from PIL import Image

from wsod2_d2.commands.train import train_run
from wsod2_d2.data.scenes import draw_scene


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """photos/ holds two classes, each photo turned by EXIF to 336 x 432. run/ was trained on it."""
    root, rng, turned = tmp_path_factory.mktemp("review"), np.random.default_rng(0), Image.Exif()
    turned[0x0112] = 6
    for name in ("<script>", "b<img src=x onerror=alert(1)>"):
        (root / "photos" / name).mkdir(parents=True)
        for index in range(4):
            picture = Image.fromarray(draw_scene(rng)[0]).resize((432, 336))
            picture.paste((255, 0, 255), (0, 0, 40, 40))  # upright, this is the top right corner
            picture.save(root / "photos" / name / f"<i>{index}.jpg", exif=turned)
    data = [str(root / "photos")]
    values = {"DATASETS.TRAIN": data, "DATASETS.TEST": data, "WSOD.REPORT": False}
    train_run(tiny("fast", values | {"OUTPUT_DIR": str(root / "run")}))
    return root


@pytest.fixture
def run(trained, tmp_path):
    return shutil.copytree(trained / "run", tmp_path / "birds")
