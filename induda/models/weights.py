"""Finding a backbone's pretrained weights. What is on disk is used with no call to the network."""

import difflib
import os
from pathlib import Path
from typing import Any

from induda.errors import IndudaError, InputError, gist
from induda.models.traits import DIGITS_CNN, traits_of
from induda.storage.files import file_hash

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

_HUB_FILE = "model.safetensors"
# For where timm's own repository cannot be reached. These are larger: they hold a text model too
_COPIES = {
    "vit_base_patch16_siglip_224.v2_webli": ("timm/ViT-B-16-SigLIP2", "open_clip_model.safetensors")
}


def weights_file(backbone: str, local: str | None = None) -> Path | None:
    """The weights of `backbone`, downloaded if need be. None for the net that has none."""
    if not traits_of(backbone).pretrained:
        if local:
            raise InputError(f"parameter `weights` needs a timm `backbone`, not {backbone}.")
        return None
    if local:
        timm_config(backbone)
        return _local_file(local)
    # Most names are also their repository's, which spares the import of timm
    if found := _on_disk(f"timm/{backbone}", _HUB_FILE):
        return found
    if backbone in _COPIES and (found := _on_disk(*_COPIES[backbone])):
        return found
    config = timm_config(backbone)
    remedy = (
        "Set the parameter `weights` to a local .safetensors or .pth file of this model or, if it "
        "is `model.second_backbone`, set that to null."
    )
    if not config.hf_hub_id:
        where = f"only at {config.url}" if config.url else "nowhere"
        raise InputError(f"timm has pretrained weights for {backbone} {where}. {remedy}")
    own = config.hf_hub_id, config.hf_hub_filename or _HUB_FILE
    if found := _on_disk(*own):
        return found
    from huggingface_hub import hf_hub_download

    for place in filter(None, (own, _COPIES.get(backbone))):
        try:
            return Path(hf_hub_download(*place))
        except Exception as fault:  # the hub's client lets several HTTP libraries' errors through
            cause = gist(fault)
    raise IndudaError(
        f"could not fetch the weights of {backbone} ({cause}). They are "
        f"{own[1]} at https://huggingface.co/{own[0]}. {remedy}"
    )


def local_weights_hash(local: str | None) -> str | None:
    return file_hash(_local_file(local)) if local else None


def timm_config(backbone: str) -> Any:
    import timm

    try:
        config = timm.models.get_pretrained_cfg(backbone) if timm.is_model(backbone) else None
    except RuntimeError:  # a known architecture with an unknown tag
        config = None
    if config is None:
        known = [*timm.list_models(), *timm.list_pretrained(), DIGITS_CNN]
        nearest = "".join(
            f" Did you mean {n}?" for n in difflib.get_close_matches(backbone, known, 1)
        )
        raise InputError(f"unknown `backbone` {backbone!r}: it is no timm model.{nearest}")
    return config


def _local_file(local: str) -> Path:
    path = Path(local).expanduser()
    if not path.is_file():
        raise InputError(f"parameter `weights` names {local}, which is not a file.")
    return path


def _on_disk(repository: str, name: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    try:
        found = try_to_load_from_cache(repository, name)
    except ValueError:  # not even a repository's name
        return None
    return Path(found) if isinstance(found, str) else None
