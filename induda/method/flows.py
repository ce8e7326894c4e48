"""The map G from features to the latent space in which the masks split them, and back."""

from typing import cast

import torch
from torch import Tensor, nn

HIDDEN = 64

Pair = tuple[Tensor, Tensor]  # source, target


class Coupling(nn.Module):
    """One invertible block: a' = a + phi1(b), b' = b exp(s(phi2(a'))) + phi3(a')."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        a, b = self.halves = [channels // 2, channels - channels // 2]
        self.phi1, self.phi2, self.phi3 = _phi(b, a), _phi(a, b), _phi(a, b)

    def forward(self, x: Tensor) -> Tensor:
        a, b = x.split(self.halves, -1)
        a = a + self.phi1(b)
        return torch.cat([a, b * self._log_scale(a).exp() + self.phi3(a)], -1)

    def inverse(self, z: Tensor) -> Tensor:
        a, b = z.split(self.halves, -1)
        b = (b - self.phi3(a)) * (-self._log_scale(a)).exp()
        return torch.cat([a - self.phi1(b), b], -1)

    def _log_scale(self, a: Tensor) -> Tensor:
        return 2 * self.phi2(a).sigmoid() - 1


class Flow(nn.Module):
    """What the losses need of G. Every kind starts as the identity."""

    def encode(self, source: Tensor, target: Tensor) -> Pair:
        raise NotImplementedError

    def decode(self, source: Tensor, target: Tensor) -> Pair:
        raise NotImplementedError


class SharedFlow(Flow):
    """A map that treats the domains alike, and so takes both in one pass."""

    def inverse(self, z: Tensor) -> Tensor:
        raise NotImplementedError

    def encode(self, source: Tensor, target: Tensor) -> Pair:
        return self(torch.cat([source, target])).split([len(source), len(target)])

    def decode(self, source: Tensor, target: Tensor) -> Pair:
        both = self.inverse(torch.cat([source, target]))
        return both[: len(source)], both[len(source) :]


class CouplingFlow(SharedFlow):
    """The paper's flow.

    >>> flow, f = CouplingFlow(channels=6, blocks=2), torch.randn(4, 6)
    >>> torch.allclose(flow.inverse(flow(f)), f)
    True
    """

    def __init__(self, channels: int, blocks: int) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(Coupling(channels) for _ in range(blocks)))

    def forward(self, f: Tensor) -> Tensor:
        return self.blocks(f)

    def inverse(self, z: Tensor) -> Tensor:
        for block in reversed(self.blocks):
            z = cast(Coupling, block).inverse(z)
        return z


class TwoFlows(Flow):
    """The paper's ablation with one flow per domain."""

    def __init__(self, channels: int, blocks: int) -> None:
        super().__init__()
        self.source, self.target = CouplingFlow(channels, blocks), CouplingFlow(channels, blocks)

    def encode(self, source: Tensor, target: Tensor) -> Pair:
        return self.source(source), self.target(target)

    def decode(self, source: Tensor, target: Tensor) -> Pair:
        return self.source.inverse(source), self.target.inverse(target)


class Doublemap(SharedFlow):
    """The paper's ablation with an encoder and a decoder, which need not be inverses."""

    def __init__(self, channels: int, blocks: int) -> None:
        super().__init__()
        self.encoder, self.decoder = _Map(channels), _Map(channels)

    def forward(self, f: Tensor) -> Tensor:
        return self.encoder(f)

    def inverse(self, z: Tensor) -> Tensor:
        return self.decoder(z)


FLOWS = {"coupling": CouplingFlow, "two-flows": TwoFlows, "doublemap": Doublemap}


class _Map(nn.Module):
    """Layers of 64, 64 and D channels; the third also sees the input."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.hidden = nn.Sequential(
            nn.Linear(channels, HIDDEN),
            nn.LeakyReLU(0.2),
            nn.Linear(HIDDEN, HIDDEN),
            nn.LeakyReLU(0.2),
        )
        self.last = _zero_linear(channels + HIDDEN, channels)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.last(torch.cat([x, self.hidden(x)], -1))


def _phi(inputs: int, outputs: int) -> nn.Module:
    # The paper's 3x3 convolutions act on 1x1 maps, so linear layers compute the same
    return nn.Sequential(
        nn.Linear(inputs, HIDDEN),
        nn.LeakyReLU(0.2),
        nn.Linear(HIDDEN, HIDDEN),
        _zero_linear(HIDDEN, outputs),
    )


def _zero_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
