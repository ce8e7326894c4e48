"""Fetch named data and pretrained weights that are not yet at hand."""

from induda import layout
from induda.data.reader import fetch, require_reachable
from induda.models.weights import weights_file
from induda.params import RunConfig
from induda.stages._run import run
from induda.storage.files import write_text


def stage(config: RunConfig) -> str:
    require_reachable(config.source)
    require_reachable(config.target)
    weights_file(config.backbone, config.weights)
    if config.model.second_backbone:
        weights_file(config.model.second_backbone)
    fetch(config.source)
    fetch(config.target)
    write_text(layout.DOWNLOADED, "yes\n")
    return f"{config.source} and {config.target} are at hand"


if __name__ == "__main__":
    run("download", stage)
