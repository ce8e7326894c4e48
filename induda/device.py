"""Where and in what precision the arithmetic runs. Nothing here is a parameter of a run."""

import hashlib
import logging
import re
import warnings
from functools import cache

import torch

_log = logging.getLogger(__name__)
_BUILDS = "pytorch.org/get-started has the command"


@cache
def pick_device() -> torch.device:
    """The first visible GPU if torch can use it, or the CPU. `CUDA_VISIBLE_DEVICES` chooses."""
    with warnings.catch_warnings(record=True) as caught:  # torch names an old driver only there
        warnings.simplefilter("always")
        name = torch.cuda.get_device_name() if torch.cuda.is_available() else None
    if name and _has_kernels():
        _log.info(f"Device: {name}")
        return torch.device("cuda")
    if name:
        _log.warning(
            f"torch {torch.__version__} has no kernels for the {name}, so the CPU is used. Install "
            f"a build that has: up to a GTX 10xx, P100 or V100, that for CUDA 12.6 ({_BUILDS})."
        )
    elif caught:
        cause = str(caught[0].message).partition(". ")[0]
        _log.warning(
            f"torch cannot start the GPU, so the CPU is used: {cause}. Update the NVIDIA driver "
            f"for CUDA {torch.version.cuda}, or install torch for the version that `nvidia-smi` "
            f"shows ({_BUILDS})."
        )
    else:
        _log.info(f"Device: the CPU, as torch {torch.__version__} sees no NVIDIA GPU")
    return torch.device("cpu")


def _has_kernels() -> bool:
    """A binary, `sm_86`, serves later cards of its generation, and `compute_86` all later ones."""
    major, minor = torch.cuda.get_device_capability()
    built = re.findall(r"(sm|compute)_(\d+)(\d)", " ".join(torch.cuda.get_arch_list()))
    return not built or any(
        (int(first), int(second)) <= (major, minor) and (kind == "compute" or int(first) == major)
        for kind, first, second in built
    )


@cache
def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    allowed = torch.backends.cpu.get_cpu_capability() == "AVX512"  # ATEN_CPU_CAPABILITY can cap it
    return device.type == "cpu" and allowed and torch.cpu._is_avx512_bf16_supported()


def mixed_precision(device: torch.device, kind: torch.dtype) -> torch.autocast:
    # No cache of cast weights: a CUDA graph would replay stale ones
    is_low = kind != torch.float32
    place = "cuda" if device.type == "cuda" else "cpu"
    return torch.autocast(place, kind if is_low else None, is_low, cache_enabled=False)


def inference_batch(device: torch.device, side: int) -> int:
    """Images at a time: on a CPU, few enough that the activations stay in its cache."""
    at_224 = 128 if device.type == "cuda" else 8
    return min(512, max(1, at_224 * 224**2 // side**2))


def start_stage(seed: int, stage: str, round_: int = 0) -> torch.device:
    """Seed by stage and round, so that a resumed run equals an uninterrupted one."""
    digest = hashlib.sha256(f"{seed} {stage} {round_}".encode()).digest()
    torch.manual_seed(int.from_bytes(digest[:7]))
    return pick_device()
