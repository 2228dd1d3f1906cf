"""Fully connected layers factored by truncated SVD, as in Fast R-CNN's section 3.1."""

from collections.abc import Sequence

import torch
from torch import nn

from wsod2_d2.errors import UserError

_POWER_ITERATIONS = 4  # of the randomised SVD; fc6's spectrum is too flat for torch's default of 2


def factor_linear_layers(stages: nn.Module, ranks: Sequence[int], *, by_svd: bool) -> None:
    """Replace each linear layer by two thin ones. Without `by_svd` their weights are left unset."""
    layers = {name: x for name, x in stages.named_modules() if isinstance(x, nn.Linear)}
    limits = [min(layer.weight.shape) for layer in layers.values()]
    if len(ranks) != len(limits) or any(
        type(rank) is not int or not 0 < rank <= limit
        for rank, limit in zip(ranks, limits, strict=True)
    ):
        raise UserError(
            f"WSOD.NETWORK.FC_RANKS is {list(ranks)}. It takes a rank for each of the box head's "
            f"fully connected layers, whose full ranks are {limits}."
        )
    for (name, layer), rank in zip(layers.items(), ranks, strict=True):
        stages.set_submodule(name, _factored(layer, rank, by_svd))


@torch.no_grad()
def _factored(layer: nn.Linear, rank: int, by_svd: bool) -> nn.Sequential:
    first = nn.Linear(layer.in_features, rank, bias=False)
    second = nn.Linear(rank, layer.out_features)
    if by_svd:
        u, singular_values, v = torch.svd_lowrank(layer.weight, rank, _POWER_ITERATIONS)
        # Shared evenly, so that one learning rate suits both halves.
        first.weight.copy_((v * singular_values.sqrt()).T)
        second.weight.copy_(u * singular_values.sqrt())
        second.bias.copy_(layer.bias)
    return nn.Sequential(first, second)
