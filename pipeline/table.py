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
    title, columns = _scores_shown(deployment, rows)
    by_task: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        by_task[row["task"]].append(row)
    paper = PAPER.get(deployment, {})

    table = [["Task", *columns.values(), "Paper", "Seeds", "Seconds"], ["---", *["---:"] * 5]]
    for task, runs in by_task.items():
        scores = [_spread([run[key] for run in runs]) for key in columns]
        seconds = statistics.mean(run["seconds"] for run in runs)
        cells = [str(paper.get(task, "")), str(len(runs)), f"{seconds:.0f}"]
        table.append([_task_name(task), *scores, *cells])
    if mean := _mean_row(deployment, rows, list(columns)):
        table.append(mean)

    paragraphs = [
        f"# {deployment}",
        f"{title} in percent{', ± the deviation over seeds' * (len(rows) > len(by_task))}.",
        "\n".join(f"| {' | '.join(cells)} |" for cells in table),
    ]
    if failures:
        listed = (f"- {_task_name(job)}: {_escaped(why)}" for job, why in failures.items())
        paragraphs += ["Failed:", "\n".join(listed)]
    return "\n\n".join(paragraphs) + "\n"


def _scores_shown(deployment: str, rows: Sequence[Row]) -> tuple[str, dict[str, str]]:
    """What the table holds, and each metric's header."""
    if not all("accuracy" in row for row in rows):
        return "Label-free scores", {"agreement": "Agreement", "confidence": "Confidence"}
    title, key = "Accuracy", "accuracy"
    if deployment == "visda-2017":
        title, key = "Mean of per-class accuracies", "mean_class_accuracy"
    return title, {f"source_only_{key}": "Source only", key: "IndUDA"}


def _mean_row(deployment: str, rows: Sequence[Row], keys: list[str]) -> list[str] | None:
    tasks = len({row["task"] for row in rows})
    by_seed: dict[int, list[Row]] = defaultdict(list)
    for row in rows:
        by_seed[row["seed"]].append(row)
    whole = [runs for runs in by_seed.values() if len(runs) == tasks]  # a spread needs equal tasks
    if tasks < 2 or not whole:
        return None
    means = [_spread([statistics.mean(run[key] for run in runs) for runs in whole]) for key in keys]
    papers_tasks, papers_mean = PAPER_MEANS.get(deployment, (0, 0))
    if tasks == papers_tasks:
        return ["**Mean**", *means, str(papers_mean), str(len(whole)), ""]
    return [f"**Mean of these {tasks}**", *means, "", str(len(whole)), ""]


def _spread(shares: Sequence[float]) -> str:
    mean = f"{100 * statistics.mean(shares):.1f}"
    return f"{mean} ± {100 * statistics.stdev(shares):.1f}" if len(shares) > 1 else mean


def _task_name(name: str) -> str:
    return ">".join(map(_escaped, name.split(">")))


def _escaped(text: str) -> str:
    """Tasks and error messages hold users' file names, which must not turn into markup."""
    return re.sub(r"([\\`*_\[\]<>|&!~#$])", r"\\\1", " ".join(text.split()))
