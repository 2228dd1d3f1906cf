"""Reading weights, without running code from the file, and loading them whole or not at all."""

import functools
import pickle
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from wsod2_d2.errors import UserError

State = dict[str, Tensor]


def read_weights(path: str | Path) -> State:
    try:
        if Path(path).suffix == ".safetensors":
            return safetensors.torch.load_file(path)
        state = torch.load(path, map_location="cpu", weights_only=True)
    except FileNotFoundError:
        raise UserError(f"No weights file at {path}.") from None
    except (OSError, RuntimeError, EOFError, pickle.PickleError, safetensors.SafetensorError):
        raise UserError(f"{path} is damaged, or is not a file of plain tensors.") from None
    if not isinstance(state, dict):
        raise UserError(f"{path} does not hold a state dict.")
    return state.get("model") or state.get("state_dict") or state


@functools.cache
def hub_file(repository: str) -> str:
    """The hub's weights, from its cache if they are there: no network is needed after that."""
    import huggingface_hub

    cached = huggingface_hub.try_to_load_from_cache(repository, "model.safetensors")
    try:
        if isinstance(cached, str):
            return cached
        return huggingface_hub.hf_hub_download(repository, "model.safetensors")
    except Exception as error:  # the hub's HTTP clients share no error type
        raise UserError(
            f"Could not download {repository} ({type(error).__name__}: {error}).\nFetch its "
            "model.safetensors from huggingface.co, and give the path as WSOD.NETWORK.WEIGHTS."
        ) from None


def load_whole(module: nn.Module, state: State, source: str | Path) -> None:
    """Detectron2's checkpointer only warns, and training would go on from noise."""
    wanted = module.state_dict()
    faults = {
        "missing": [k for k in wanted if k not in state and not k.endswith("num_batches_tracked")],
        "unexpected": [k for k in state if k not in wanted],
        "misshapen": [k for k in wanted if k in state and state[k].shape != wanted[k].shape],
    }
    if any(faults.values()):
        listed = "; ".join(f"{len(v)} {k}, such as {v[0]}" for k, v in faults.items() if v)
        raise UserError(f"The weights in {source} do not fit this network: {listed}.")
    # Taking the tensors over, and not copying them, leaves unused layers unread on the disk.
    taken = {key: _like(value, wanted[key]) for key, value in state.items()}
    module.load_state_dict(taken, strict=False, assign=True)


def _like(value: Tensor, model: Tensor) -> Tensor:
    if model.is_contiguous():
        return value.to(model)
    return torch.empty_like(model).copy_(value)  # channels last
