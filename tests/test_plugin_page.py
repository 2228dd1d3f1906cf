import re

import pytest
from helpers import ROOT, tiny_values

from wsod2_d2 import get_config_file
from wsod2_d2.errors import UserError


def test_the_example_runs_as_written_from_any_folder(tmp_path, monkeypatch):
    """But for its size: the tiny network, on the generated scenes."""
    page = (ROOT / "docs" / "plugin.md").read_text(encoding="utf-8")
    settings, trainer = re.search(r"```python\n(.*?)```", page, re.S)[1].split("class Trainer")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(settings, names)
    names["cfg"].merge_from_list([x for pair in tiny_values("wsod2_voc").items() for x in pair])
    exec("class Trainer" + trainer.replace("voc_2007_trainval", "voc_2012_train"), names)
    assert names["trainer"].model.roi_heads.alpha == 0.25
    assert max(g["initial_lr"] for g in names["trainer"].optimizer.param_groups) == 0.02
    assert (tmp_path / "output" / "wsod2_voc" / "model_final.pth").is_file()


def test_an_unknown_config_lists_the_packaged_ones():
    with pytest.raises(UserError, match="zldn_voc_cpu.yaml"):
        get_config_file("zldn.yaml")
