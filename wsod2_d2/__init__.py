"""Object detectors trained from image tags alone, in Detectron2."""

import importlib
from typing import Any

# Imported on first use, so that `--help` does not wait for torch.
_EXPORTS = {
    "add_wsod_config": "models",
    "get_config_file": "config.loading",
    "build_optimizer": "engine.solver",
    "load_dataset": "data.catalog",
    "WeakDatasetMapper": "loading.mapper",
    "WeakDetectionEvaluator": "evaluation.evaluator",
    "AlphaDecayHook": "papers.hooks",
    "FeatureMaskingHook": "papers.hooks",
    "CurriculumSampler": "papers.curriculum",
    "MinedBoxes": "mining.pseudo_boxes",
    "register_dataset": "data.catalog",
    "Detector": "detector",
}
__all__ = list(_EXPORTS)


def require_libraries() -> None:
    try:
        importlib.import_module("detectron2")
    except ImportError as error:
        raise ImportError(
            "wsod2_d2 needs Detectron2, which is not on PyPI. "
            "Use ./run in a clone, or: conda install -c conda-forge detectron2 py-opencv"
        ) from error
    torch = importlib.import_module("torch")
    if not hasattr(torch.jit, "script"):
        raise ImportError(
            f"Detectron2 needs TorchScript, which torch {torch.__version__} no longer has. "
            "Use ./run in a clone, or build Detectron2 against 'torch<2.16'."
        )
    try:
        importlib.import_module("cv2").ximgproc.createEdgeBoxes  # noqa: B018
    except (ImportError, AttributeError) as error:
        raise ImportError(
            "wsod2_d2 needs OpenCV with its contrib modules: conda install -c conda-forge "
            "py-opencv, or pip install opencv-contrib-python-headless in place of opencv-python"
        ) from error


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_libraries()
    return getattr(importlib.import_module(f"{__name__}.{_EXPORTS[name]}"), name)
