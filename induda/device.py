"""Where and in what precision the arithmetic runs. Nothing here is a parameter of a run."""

import hashlib
from functools import cache

import torch


@cache
def pick_device() -> torch.device:
    """The first visible GPU, or the CPU. `CUDA_VISIBLE_DEVICES` chooses."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    allowed = torch.backends.cpu.get_cpu_capability() == "AVX512"  # ATEN_CPU_CAPABILITY can cap it
    return device.type == "cpu" and allowed and torch.cpu._is_avx512_bf16_supported()


def mixed_precision(device: torch.device) -> torch.autocast:
    # No cache of cast weights: a CUDA graph would replay stale ones
    kind = "cuda" if device.type == "cuda" else "cpu"
    return torch.autocast(kind, torch.bfloat16, has_bfloat16(device), cache_enabled=False)


def inference_batch(device: torch.device, side: int) -> int:
    """Images at a time: on a CPU, few enough that the activations stay in its cache."""
    at_224 = 128 if device.type == "cuda" else 16
    return min(512, max(1, at_224 * 224**2 // side**2))


def start_stage(seed: int, stage: str, round_: int = 0) -> torch.device:
    """Seed by stage and round, so that a resumed run equals an uninterrupted one."""
    digest = hashlib.sha256(f"{seed} {stage} {round_}".encode()).digest()
    torch.manual_seed(int.from_bytes(digest[:7]))
    return pick_device()
