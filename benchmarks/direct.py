"""The stages in order in one process, without DVC, for studies and tests that need many runs."""

import contextlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from induda import layout
from induda.project.settings import ParamsFile
from induda.storage.files import read_json, write_text


def run_directly(
    folder: Path,
    presets: Sequence[str],
    values: Mapping[str, Any],
    report: bool = False,
    keep_source: bool = False,
    keep_target: bool = False,
) -> dict[str, float]:
    """Returns the metrics. `keep_...` reuses that domain's first stages from the last run here."""
    from induda.stages import (
        align,
        embed,
        evaluate,
        flow,
        masks,
        plan,
        pretrain,
        pseudo_label,
        split,
    )

    settings = ParamsFile()
    settings.apply_presets(presets)
    settings.update(values)
    params = settings.finish()
    write_text(folder / layout.PARAMS, settings.text())
    with contextlib.chdir(folder):
        plan.plan(params)
        if not keep_source:
            split.split(params, "source")
            pretrain.pretrain(params)
        if not keep_target:
            (layout.EMBED / layout.TRUNK).unlink(missing_ok=True)
            split.split(params, "target")
            embed.embed_target(params)
        masks.masks(params)
        for round_ in range(1, params.rounds + 1):
            pseudo_label.pseudo_label(params, round_)
            flow.flow(params, round_)
            align.align(params, round_)
        evaluate.evaluate(params)
        if report:
            from induda.stages.report import report as write_report

            write_report(params)
        return read_json(layout.METRICS)
