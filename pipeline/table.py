"""A deployment's results, as Parquet and as the paper's table in Markdown."""

import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from induda.storage.files import write_text
from induda.storage.tables import write_table

Row = dict[str, Any]  # `task`, `seed`, the metrics and `seconds`

# He et al. (2023), in percent, with ResNet-50
PAPER = {
    "office-31": {
        "amazon>dslr": 96.6,
        "amazon>webcam": 95.8,
        "dslr>amazon": 78.9,
        "dslr>webcam": 99.2,
        "webcam>amazon": 78.1,
        "webcam>dslr": 100.0,
    },
}
PAPER_MEANS = {"office-31": (6, 91.4), "office-home": (12, 74.3)}  # with the number of tasks


def write_results(
    folder: Path, deployment: str, rows: Sequence[Row], failures: dict[str, str]
) -> str:
    """Returns the Markdown."""
    names = dict.fromkeys(["task", "seed", *(name for row in rows for name in row)])
    write_table(folder / "results.parquet", pa.table({n: [r.get(n) for r in rows] for n in names}))
    text = markdown(deployment, rows, failures)
    write_text(folder / "results.md", text)
    return text


def markdown(deployment: str, rows: Sequence[Row], failures: dict[str, str]) -> str:
    if deployment == "visda-2017":
        title, keys = (
            "Mean of per-class accuracies",
            ["source_only_mean_class_accuracy", "mean_class_accuracy"],
        )
        headers = ["Source only", "IndUDA"]
    elif all("accuracy" in row for row in rows):
        title, keys, headers = (
            "Accuracy",
            ["source_only_accuracy", "accuracy"],
            ["Source only", "IndUDA"],
        )
    else:
        title, keys, headers = (
            "Label-free scores",
            ["agreement", "confidence"],
            ["Agreement", "Confidence"],
        )
    by_task: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_task[row["task"]].append(row)
    paper = PAPER.get(deployment, {})

    table = [["Task", *headers, "Paper", "Seeds", "Seconds"], ["---", *["---:"] * 5]]
    for task, runs in by_task.items():
        scores = [_spread([run[key] for run in runs]) for key in keys]
        seconds = statistics.mean(run["seconds"] for run in runs)
        table.append([task, *scores, str(paper.get(task, "")), str(len(runs)), f"{seconds:.0f}"])
    # A mean's spread needs the same tasks under every seed
    seeds = (
        sorted(set.intersection(*({r["seed"] for r in runs} for runs in by_task.values())))
        if rows
        else []
    )
    if seeds and len(by_task) > 1:
        means = [
            _spread([statistics.mean(r[key] for r in rows if r["seed"] == seed) for seed in seeds])
            for key in keys
        ]
        all_tasks, paper_mean = PAPER_MEANS.get(deployment, (0, 0))
        is_whole = len(by_task) == all_tasks
        name = "**Mean**" if is_whole else f"**Mean of these {len(by_task)}**"
        table.append([name, *means, str(paper_mean) if is_whole else "", str(len(seeds)), ""])

    lines = [
        f"# {deployment}",
        "",
        f"{title} in percent, with the standard deviation over seeds.",
        "",
    ]
    lines += [f"| {' | '.join(cells)} |" for cells in table]
    if failures:
        lines += [
            "",
            "Failed:",
            "",
            *(f"- {job}: {_escaped(why)}" for job, why in failures.items()),
        ]
    return "\n".join(lines) + "\n"


def _spread(shares: Sequence[float]) -> str:
    mean = f"{100 * statistics.mean(shares):.1f}"
    return f"{mean} ± {100 * statistics.stdev(shares):.1f}" if len(shares) > 1 else mean


def _escaped(text: str) -> str:
    """An error message holds users' file names, which must not turn into markup."""
    return re.sub(r"([\\`*_\[\]<>|&!~#$])", r"\\\1", " ".join(text.split()))
