"""Fetch named data and pretrained weights that are not yet at hand."""

from induda import layout
from induda.data.reader import fetch, require_reachable
from induda.models.weights import weights_file
from induda.params import RunConfig
from induda.stages._run import run
from induda.storage.files import write_text


def download(params: RunConfig) -> str:
    require_reachable(params.source)
    require_reachable(params.target)
    weights_file(params.backbone, params.weights)
    if params.model.second_backbone:
        weights_file(params.model.second_backbone)
    fetch(params.source)
    fetch(params.target)
    write_text(layout.DOWNLOADED, "yes\n")
    return f"{params.source} and {params.target} are at hand"


if __name__ == "__main__":
    run("download", download)
