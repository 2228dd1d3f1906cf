"""Networks as ONNX graphs, for export and for ONNX Runtime."""

import contextlib
import io
import threading
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

Axes = dict[int, str]  # those of any size, with their names
_OPSET = 18  # the first whose Resize can antialias
_ONE_AT_A_TIME = threading.Lock()  # the exporter keeps its state in globals


def _scatter_reduce(
    graph: Any, start: Any, axis: Any, index: Any, values: Any, how: Any, _: Any
) -> Any:
    """Torch's own translation has branches for scalars, of which ONNX Runtime warns."""
    axis, how = axis.node().t("value").item(), {"sum": "add", "amin": "min"}[how.node().s("value")]
    return graph.op("ScatterElements", start, index, values, axis_i=axis, reduction_s=how)


@torch.no_grad()
def to_onnx(network: nn.Module, example: Tensor, image: Axes, outputs: dict[str, Axes]) -> bytes:
    """A graph with one input, `image`."""
    buffer = io.BytesIO()
    with _ONE_AT_A_TIME, warnings.catch_warnings(action="ignore"), contextlib.ExitStack() as undo:
        torch.onnx.register_custom_op_symbolic("aten::scatter_reduce", _scatter_reduce, _OPSET)
        undo.callback(torch.onnx.unregister_custom_op_symbolic, "aten::scatter_reduce", _OPSET)
        torch.onnx.export(
            network,
            (example,),
            buffer,  # type: ignore[arg-type]
            input_names=["image"],
            output_names=list(outputs),
            dynamic_axes={"image": image, **outputs},
            opset_version=_OPSET,
            dynamo=False,
            autograd_inlining=False,
        )
    return buffer.getvalue()


def in_onnx_runtime(backbone: Any) -> Callable[[Tensor], Tensor]:
    """A frozen float32 backbone with one output, as a function of an image of any size."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    # Its idle threads would otherwise take the cores that torch's need.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    (shape,) = backbone.output_shape().values()
    example = torch.zeros(1, 3, 4 * shape.stride, 6 * shape.stride)
    graph = to_onnx(backbone, example, {2: "height", 3: "width"}, {"tokens": {2: "y", 3: "x"}})
    session = onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    return lambda image: torch.from_numpy(session.run(None, {"image": image.numpy()})[0])
