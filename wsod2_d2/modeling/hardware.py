"""Choosing a device and a precision."""

import os
import re
import shutil
import subprocess

import torch
from detectron2.config import CfgNode

from wsod2_d2.errors import UserError
from wsod2_d2.modeling.networks import DINOV2_SMALL

# Checked here, since pip would meet a requirement by replacing the torch under Detectron2.
_OLDEST_TORCH = "2.6"


def uses_onnx_runtime(cfg: CfgNode) -> bool:
    """For a frozen ViT in float32 on a CPU, where it is faster than torch."""
    in_float32 = cfg.MODEL.DEVICE == "cpu" and mixed_precision(cfg) is None
    return cfg.WSOD.NETWORK.ONNX_RUNTIME and in_float32 and "vit" in cfg.WSOD.NETWORK.NAME


def uses_int8(cfg: CfgNode) -> bool:
    """Only for the network on which its cost in accuracy has been measured."""
    return cfg.TEST.INT8 and cfg.MODEL.DEVICE == "cpu" and cfg.WSOD.NETWORK.NAME == DINOV2_SMALL


def mixed_precision(cfg: CfgNode) -> torch.dtype | None:
    """The low precision that the config asks for on its device, or None for plain float32."""
    if not cfg.SOLVER.AMP.ENABLED:
        return None
    if cfg.SOLVER.AMP.DTYPE != "auto":
        return getattr(torch, cfg.SOLVER.AMP.DTYPE)
    if torch.device(cfg.MODEL.DEVICE).type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    # Without these instructions bfloat16 is emulated, and far slower than float32.
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None


def available_device(wanted: str) -> str:
    """`wanted`, or the CPU on a machine with no GPU. A GPU that torch cannot use is an error."""
    if torch.__version__ < _OLDEST_TORCH:
        raise UserError(
            f"This needs torch {_OLDEST_TORCH} or later, not {torch.__version__}. Upgrade it "
            f"together with Detectron2: conda install -c conda-forge 'pytorch>={_OLDEST_TORCH}'"
        )
    if not re.fullmatch(r"cpu|cuda(:\d+)?", wanted):
        raise UserError(f"MODEL.DEVICE is {wanted!r}. Choose cuda or cpu.")
    if wanted == "cpu" or torch.cuda.is_available():
        return wanted
    if shutil.which("nvidia-smi") and os.getenv("CUDA_VISIBLE_DEVICES") not in ("", "-1"):
        cards = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True).stdout
        if cards.startswith("GPU"):
            raise UserError(
                f"This torch ({torch.__version__}) cannot use {cards.splitlines()[0]}. Update the "
                "driver, use the CUDA environment that ./run makes, or ask for MODEL.DEVICE cpu."
            )
    return "cpu"
