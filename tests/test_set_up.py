import os
import re
import tomllib

import httpx
import pytest
import torch
from data.sources import put
from helpers import ROOT, run_command

from wsod2_d2 import require_libraries
from wsod2_d2.errors import UserError
from wsod2_d2.modeling.hardware import available_device
from wsod2_d2.modeling.weights import hub_file


@pytest.mark.parametrize(
    ("visible", "spec"),
    [(None, "environment-cuda.yml"), ("", "environment.yml"), ("-1", "environment.yml")],
)
def test_run_says_why_an_environment_does_not_solve(visible, spec, tmp_path):
    put(tmp_path / "nvidia-smi", "#!/bin/sh\necho 'GPU 0: a card'").chmod(0o755)
    installer = '#!/bin/sh\ncase "$*" in *--quiet*) ;; *) echo "cannot solve $*";; esac; exit 1'
    put(tmp_path / "micromamba", installer).chmod(0o755)
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "WSOD2_ENVS": str(tmp_path / "envs")}
    if visible is not None:
        variables["CUDA_VISIBLE_DEVICES"] = visible
    said = run_command([ROOT / "run", "wsod2", "--help"], status=1, env=variables).stderr
    assert re.search(f"cannot solve .*/{spec}", said)
    assert ("CUDA_VISIBLE_DEVICES= ./run" in said) == (visible is None)


def test_a_proxys_refusal_is_a_message(monkeypatch):
    def refuse(*_):
        raise httpx.ProxyError("403 Forbidden")

    monkeypatch.setattr("huggingface_hub.hf_hub_download", refuse)
    with pytest.raises(UserError, match="(?s)403 Forbidden.*WSOD.NETWORK.WEIGHTS"):
        hub_file("nobody/nothing")


def test_pip_is_asked_for_nothing_that_detectron2_was_built_on(monkeypatch):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    wanted = project["dependencies"]
    assert not [name for name in wanted if name.startswith(("torch", "opencv"))]
    monkeypatch.setattr(torch, "__version__", torch.torch_version.TorchVersion("2.5.1"))
    with pytest.raises(UserError, match="needs torch 2.6"):
        available_device("cpu")


def test_a_torch_too_new_for_detectron2_is_named(monkeypatch):
    require_libraries()
    monkeypatch.delattr(torch.jit, "script")
    with pytest.raises(ImportError, match="torch<2.16"):
        require_libraries()
