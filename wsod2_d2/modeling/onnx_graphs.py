"""Networks as ONNX graphs, for export and for ONNX Runtime."""

import importlib.util
import io
import warnings
from collections.abc import Callable

import torch
from torch import Tensor, nn

from wsod2_d2.errors import UserError

_AXES = {
    "image": {2: "height", 3: "width"},
    "tokens": {2: "rows", 3: "columns"},
    "proposals": {0: "count"},
    "scores": {0: "candidates"},
    "boxes": {0: "candidates"},
}


def require_onnx(*packages: str) -> None:
    if not all(map(importlib.util.find_spec, packages)):
        raise UserError(f"This needs ONNX: pip install {' '.join(packages)}")


@torch.no_grad()
def to_onnx(network: nn.Module, inputs: dict[str, Tensor], outputs: list[str]) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            network,
            tuple(inputs.values()),
            buffer,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=outputs,
            dynamic_axes={name: _AXES[name] for name in [*inputs, *outputs]},
            opset_version=17,
            dynamo=False,
        )
    return buffer.getvalue()


def in_onnx_runtime(backbone: nn.Module, example: Tensor) -> Callable[[Tensor], Tensor]:
    """A frozen float32 backbone with one output, as a function of images of any size."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its idle threads would otherwise take the cores that torch's need.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    graph = to_onnx(backbone, {"image": example}, ["tokens"])
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    return lambda image: torch.from_numpy(session.run(None, {"image": image.numpy()})[0])
