"""A cheaper DINOv2 for ONNX Runtime on a CPU: int8 products, and attention over fewer keys.

These modules exist to be traced: their fused operations are ONNX Runtime's own.
Shapes: T tokens, D channels.
"""

import copy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from wsod2_d2.modeling.vit import PatchTokens

_LEVELS = 63  # of a weight: with all eight bits, sums overflow on CPUs that lack VNNI
_SMALLEST_SCALE = 0.2  # of a token's hidden values; GELU gives none under -0.17
# These blocks attend to every second patch each way. Those between need each patch's neighbours.
_FIRST_SPARSE, _LAST_SPARSE = 2, 4
_PATCHES_A_KEY = 4


class _Int8Product(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, x: Tensor, weight: Tensor, scales: Tensor, bias: Tensor) -> Tensor:
        return x @ (weight * scales) + bias

    @staticmethod
    def symbolic(graph: Any, x: Any, weight: Any, scales: Any, bias: Any) -> Any:
        zero = graph.op("Constant", value_t=torch.tensor(0, dtype=torch.int8))
        product = graph.op("com.microsoft::DynamicQuantizeMatMul", x, weight, scales, zero, bias)
        return product.setType(x.type().with_sizes([None, None]))


class _FlashAttention(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, query: Tensor, key: Tensor, value: Tensor, heads: int) -> Tensor:
        return _attention(query[0], key[0], value[0], heads, query.new_zeros(1))[None]

    @staticmethod
    def symbolic(graph: Any, query: Any, key: Any, value: Any, heads: int) -> Any:
        options = {"num_heads_i": heads, "scale_f": 1.0}
        mixed = graph.op("com.microsoft::MultiHeadAttention", query, key, value, **options)
        return mixed.setType(query.type().with_sizes([1, None, None]))


def _attention(query: Tensor, key: Tensor, value: Tensor, heads: int, bias: Tensor) -> Tensor:
    """Of [T, D] queries that are already scaled. `bias` is added to each key's logits."""
    query, key, value = (
        x.reshape(x.shape[0], heads, -1).transpose(0, 1) for x in (query, key, value)
    )
    return ((query @ key.transpose(1, 2) + bias).softmax(dim=2) @ value).transpose(0, 1).flatten(1)


class _Int8Linear(nn.Module):
    """Rows of a linear layer, times `gain`. Each output channel has a scale of its own."""

    weight: Tensor
    scales: Tensor
    bias: Tensor

    def __init__(self, layer: Any, gain: Any = 1.0, rows: slice = slice(None)) -> None:
        super().__init__()
        weight = layer.weight[rows].float().T * gain
        scales = weight.abs().amax(dim=0).clamp(min=1e-12) / _LEVELS
        self.register_buffer("weight", (weight / scales).round().to(torch.int8).contiguous())
        self.register_buffer("scales", scales)
        self.register_buffer("bias", layer.bias[rows].float() * gain)

    def forward(self, x: Tensor) -> Tensor:
        return _Int8Product.apply(x, self.weight, self.scales, self.bias)

    def scaled_by_token(self, x: Tensor) -> Tensor:
        """A few tokens have huge values, and one scale for all would round the others to 0."""
        sizes = x.amax(dim=1, keepdim=True).clamp(min=_SMALLEST_SCALE)
        return (
            _Int8Product.apply(x / sizes, self.weight, self.scales, self.bias * 0) * sizes
            + self.bias
        )


class _Block(nn.Module):
    def __init__(self, block: Any, is_sparse: bool) -> None:
        super().__init__()
        attention, width = block.attn, block.attn.proj.in_features
        self.heads, self.is_sparse = attention.num_heads, is_sparse
        self.norm1, self.norm2 = block.norm1, block.norm2
        self.query = _Int8Linear(attention.qkv, attention.scale, slice(width))
        self.key = _Int8Linear(attention.qkv, rows=slice(width, 2 * width))
        self.value = _Int8Linear(attention.qkv, rows=slice(2 * width, None))
        self.project = _Int8Linear(attention.proj, block.ls1.gamma)
        self.widen = _Int8Linear(block.mlp.fc1)
        self.narrow = _Int8Linear(block.mlp.fc2, block.ls2.gamma)

    def forward(self, tokens: Tensor, keys: Tensor, log_counts: Tensor) -> Tensor:
        """`keys` are a sparse block's, and `log_counts` say how many tokens each stands for."""
        normed = self.norm1(tokens)
        sources = normed.index_select(0, keys) if self.is_sparse else normed
        query, key, value = self.query(normed), self.key(sources), self.value(sources)
        if self.is_sparse:
            mixed = _attention(query, key, value, self.heads, log_counts)
        else:
            mixed = _FlashAttention.apply(query[None], key[None], value[None], self.heads)[0]
        tokens = tokens + self.project(mixed)
        return tokens + self.narrow.scaled_by_token(functional.gelu(self.widen(self.norm2(tokens))))


class _Int8Tokens(PatchTokens):
    def mixed(self, tokens: Tensor, height: int, width: int) -> Tensor:
        prefix = self.prefix.shape[1]
        patches = torch.arange(0, height, 2)[:, None] * width + torch.arange(0, width, 2)
        keys = torch.cat([torch.arange(prefix), prefix + patches.flatten()])
        log_counts = torch.where(keys < prefix, 1.0, float(_PATCHES_A_KEY)).log()
        tokens = tokens[0]
        for block in self.blocks:
            tokens = block(tokens, keys, log_counts)
        return tokens[None]


@torch.no_grad()
def in_int8(backbone: Any) -> nn.Module:
    """A float32 copy of a DINOv2 backbone for one image, whose blocks are the cheaper ones."""
    exact = backbone.stages[0].blocks
    blocks = nn.ModuleList(
        _Block(block, not _FIRST_SPARSE <= index < len(exact) - _LAST_SPARSE)
        for index, block in enumerate(exact)
    )
    quick = copy.deepcopy(backbone, memo={id(exact): blocks}).float()
    quick.stages[0].__class__ = _Int8Tokens
    return quick
