"""Timing whole commands, with the peak memory of all their processes."""

import json
import os
import subprocess
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil


class Measured(NamedTuple):
    seconds: float
    peak_bytes: int
    output: str


class Bench:
    def __init__(self, root: Path, share: float) -> None:
        root.mkdir(parents=True, exist_ok=True)
        self.root = root
        self.share = share  # of Office-31's images

    def cold(self) -> "Bench":
        """With nothing remembered of any image. Pretrained weights stay at hand."""
        home = Path(os.getenv("XDG_CACHE_HOME", "~/.cache")).expanduser()
        os.environ.setdefault("HF_HOME", str(home / "huggingface"))
        os.environ.setdefault("INDUDA_DATA", str(home / "induda/data"))
        os.environ["XDG_CACHE_HOME"] = tempfile.mkdtemp(dir=self.root)
        return self

    def run(self, *words: object, cwd: Path | None = None, **environment: str) -> Measured:
        start, peak = time.perf_counter(), 0
        with tempfile.TemporaryFile("w+") as log:
            process = psutil.Popen(
                list(map(str, words)),
                cwd=cwd or self.root,
                env=os.environ | environment,
                stdout=log,
                stderr=subprocess.STDOUT,
            )
            while process.poll() is None:
                with suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
                    peak = max(peak, sum(map(_own_memory, family)))
                    process.wait(0.5)
            seconds = time.perf_counter() - start
            log.seek(0)
            output = log.read()
        if process.returncode:
            raise RuntimeError(f"{words} failed:\n{output}")
        return Measured(seconds, peak, output)

    def time(self, what: str, *words: object, cwd: Path | None = None) -> Measured:
        measured = self.run(*words, cwd=cwd)
        report(what, measured)
        return measured

    def project(self, name: str, *options: object) -> Path:
        self.run("induda", "init", name, *options)
        return self.root / name

    def repro_by_stage(self, what: str, project: Path) -> Measured:
        """`dvc repro`, and where its time goes in each kind of stage."""
        log = self.root / "probe.jsonl"
        log.write_text("")
        probe = str(Path(__file__).with_name("probe"))
        whole = self.run("dvc", "repro", cwd=project, PYTHONPATH=probe, PROBE_LOG=str(log))
        report(what, whole, f"{accuracy(project)}; {disk_bytes(project) / 1e9:.2f} GB of disk")
        stages: dict[str, Counter[str]] = defaultdict(Counter)
        for line in log.read_text().splitlines():
            name, parts = json.loads(line)
            stages[name.partition("@")[0]].update(parts)
        for name, parts in stages.items():
            split = ", ".join(f"{part} {seconds:.1f}" for part, seconds in parts.items())
            print(f"| &emsp;{name} | {parts.total():.1f} | | {split} |")
        rest = whole.seconds - sum(parts.total() for parts in stages.values())
        print(f"| &emsp;DVC, and processes' exits | {rest:.1f} | | |", flush=True)
        return whole


def _own_memory(process: psutil.Process) -> int:
    """Without mapped files, which all the processes share."""
    memory = process.memory_info()
    return memory.rss - getattr(memory, "shared", 0)


def report(what: str, measured: Measured, note: str = "") -> None:
    print(
        f"| {what} | {measured.seconds:.1f} | {measured.peak_bytes / 1e9:.2f} | {note} |",
        flush=True,
    )


def accuracy(project: Path) -> str:
    metrics = json.loads((project / "out/metrics.json").read_text())
    if "accuracy" not in metrics:
        return "unlabelled"
    return f"accuracy {metrics['accuracy']:.1%} from {metrics['source_only_accuracy']:.1%}"


def disk_bytes(folder: Path) -> int:
    """Linked files count once."""
    files = (path.stat() for path in folder.rglob("*") if path.is_file())
    return sum({status.st_ino: status.st_size for status in files}.values())
