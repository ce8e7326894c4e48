"""A backbone as a chain of blocks, so that its start can be frozen, and computed once."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from operator import attrgetter
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

Step = Callable[[Tensor], Tensor]

_CHAIN_BLOCKS: dict[str, Callable[[Any], Any]] = {
    "ResNet": attrgetter("layer1", "layer2", "layer3", "layer4"),
    "ConvNeXt": attrgetter("stages"),
    "VisionTransformer": attrgetter("blocks"),
    "DigitsCNN": attrgetter("stages"),
}
_SMALLEST_LAST_BLOCK = 0.005  # as a share of all parameters


class Chain(NamedTuple):
    stem: list[Step]
    blocks: list[Step]
    finish: list[Step]


def blocks_of(backbone: Any) -> list[nn.Module]:
    """The units that `model.train_blocks` counts: a ResNet's stages, a transformer's blocks."""
    if blocks := _CHAIN_BLOCKS.get(_family(backbone)):
        return list(blocks(backbone))
    containers = (
        getattr(backbone, name, None) for name in ("stages", "layers", "blocks", "features")
    )
    container = next((found for found in containers if isinstance(found, nn.Module)), backbone)
    return _blocks_in(container, _size(backbone))


def _blocks_in(container: nn.Module, whole: int) -> list[nn.Module]:
    """Many families keep all blocks in one child, or end with a norm or a small head."""
    blocks = [child for child in container.children() if _size(child)]
    while len(blocks) > 1 and _size(blocks[-1]) < _SMALLEST_LAST_BLOCK * whole:
        blocks.pop()
    # A list is never called itself, so it cannot be a block
    is_wrapper = blocks and (
        isinstance(blocks[-1], nn.ModuleList) or _size(blocks[-1]) > 0.9 * whole
    )
    if is_wrapper and (inner := _blocks_in(blocks[-1], whole)):
        return blocks[:-1] + inner
    return blocks


def _size(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


def train_only_last(backbone: nn.Module, count: int) -> None:
    """Freeze all that comes before the last `count` blocks, or for 0 before the `pooled_mlp`.

    With more blocks than there are, nothing is frozen.
    """
    parts = blocks_of(backbone) if count else pooled_mlp(backbone)
    first = next(parts[-count].parameters()) if count <= len(parts) else None
    reached = first is None
    for parameter in backbone.parameters():
        reached = reached or parameter is first
        parameter.requires_grad_(reached)


def chain_of(backbone: Any) -> Chain | None:
    """The forward pass in pieces, for the families whose pass is known to be a plain chain."""
    family = _family(backbone)
    if family not in _CHAIN_BLOCKS:
        return None
    blocks: list[Step] = list(blocks_of(backbone))
    if family == "ResNet":
        stem = [backbone.conv1, backbone.bn1, backbone.act1, backbone.maxpool]
        return Chain(stem, blocks, [backbone.forward_head])
    if family == "ConvNeXt":
        return Chain([backbone.stem], blocks, [backbone.norm_pre, backbone.forward_head])
    if family == "VisionTransformer":
        stem = [backbone.patch_embed, backbone._pos_embed, backbone.norm_pre]
        finish = [backbone.norm, backbone.forward_head]
        if layers := pooled_mlp(backbone):
            blocks[-1] = partial(_pooled if backbone.attn_pool else _class_token, backbone)
            mlp = nn.Sequential(*layers)
            finish = [lambda x: x + mlp(x), *([backbone.fc_norm] if backbone.attn_pool else finish)]
        return Chain(stem, blocks, finish)
    return Chain([], blocks, [lambda maps: maps.mean((2, 3))])  # DigitsCNN


def pooled_mlp(backbone: Any) -> list[nn.Module]:
    """A transformer's last layers, which see one vector an image. Empty if it has no such end."""
    if _family(backbone) != "VisionTransformer":
        return []
    last, pool = backbone.blocks[-1], backbone.attn_pool
    if _family(last) != "Block" or _family(last.attn) != "Attention":
        return []
    if pool is None:
        reads_class_token = backbone.global_pool == "token" and last.attn.gate is None
        return [last.norm2, last.mlp, last.ls2] if reads_class_token else []
    is_plain = _family(pool) == "AttentionPoolLatent" and pool.pos_embed is None and pool.mlp
    return [pool.norm, pool.mlp] if is_plain and not backbone.num_prefix_tokens else []


def has_depthwise(backbone: nn.Module) -> bool:
    return any(isinstance(m, nn.Conv2d) and m.groups == m.in_channels for m in backbone.modules())


def has_strides(backbone: nn.Module) -> bool:
    return any(isinstance(m, nn.Conv2d) and max(m.stride) > 1 for m in backbone.modules())


def batch_norms(module: nn.Module) -> list[nn.modules.batchnorm._BatchNorm]:
    return [m for m in module.modules() if isinstance(m, nn.modules.batchnorm._BatchNorm)]


def fold_batch_norm(backbone: nn.Module) -> None:
    """Merge a ResNet's batch norms, in evaluation mode, into the convolutions before them."""
    if _family(backbone) != "ResNet":
        return
    for parent in list(backbone.modules()):
        children = list(parent.named_children())
        for (name, layer), (next_name, next_layer) in pairwise(children):
            if type(layer) is nn.Conv2d and type(next_layer) is nn.BatchNorm2d:
                setattr(parent, name, fuse_conv_bn_eval(layer, next_layer))
                setattr(parent, next_name, nn.Identity())


def _family(module: nn.Module) -> str:
    """By name, so that the demo need not import timm. torchvision's `ResNet` is another one."""
    kind = type(module)
    return kind.__name__ if kind.__module__.startswith(("timm.", "induda.")) else ""


def _class_token(vit: Any, tokens: Tensor) -> Tensor:
    """The last block up to its MLP, for the first token alone: a sixth of the arithmetic."""
    block = vit.blocks[-1]
    attention, normed = block.attn, block.norm1(tokens)
    width = attention.attn_dim
    weight, bias = attention.qkv.weight, attention.qkv.bias
    biases = (None, None) if bias is None else (bias[:width], bias[width:])
    query = F.linear(normed[:, :1], weight[:width], biases[0])
    mixed = _attend(attention, query, F.linear(normed, weight[width:], biases[1]))
    return tokens[:, :1] + block.ls1(attention.proj(attention.norm(mixed)))


def _pooled(vit: Any, tokens: Tensor) -> Tensor:
    """The last block, and the attention pooling up to its MLP."""
    pool, tokens = vit.attn_pool, vit.norm(vit.blocks[-1](tokens))
    return pool.proj(_attend(pool, pool.q(pool.latent), pool.kv(tokens))).float()


def _attend(attention: Any, query: Tensor, keys_and_values: Tensor) -> Tensor:
    query, key, value = (
        part.unflatten(-1, (attention.num_heads, -1)).transpose(1, 2)
        for part in (query, *keys_and_values.chunk(2, -1))
    )
    scores = attention.q_norm(query) @ attention.k_norm(key).mT * attention.scale
    return (torch.softmax(scores.float(), -1) @ value).transpose(1, 2).flatten(2)
