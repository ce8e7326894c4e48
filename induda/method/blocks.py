"""Joining results that were computed a block of rows at a time."""

from collections.abc import Iterable, Sequence

from torch import Tensor


def join_blocks(blocks: Iterable[Sequence[Tensor]], rows: int) -> list[Tensor]:
    """`torch.cat` for each of the tensors that a block gives, which have `rows` rows in all.

    Each block is copied into place at once. Were they kept, the small results would split the gaps
    that large temporaries leave, and the heap would grow by such a temporary for most blocks.

    >>> import torch
    >>> join_blocks(([block, -block] for block in torch.arange(3).split(2)), 3)
    [tensor([0, 1, 2]), tensor([ 0, -1, -2])]
    """
    wholes: list[Tensor] = []
    start = 0
    for parts in blocks:
        wholes = wholes or [part.new_empty(rows, *part.shape[1:]) for part in parts]
        for whole, part in zip(wholes, parts, strict=True):
            whole[start : start + len(part)] = part
        start += len(parts[0])
    return wholes
