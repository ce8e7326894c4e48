"""Where a run keeps its files, relative to the project folder. `dvc.yaml` names the same paths."""

from pathlib import Path

PROJECT_MARK = ".induda"  # a file in each folder that `induda init` made
PARAMS = Path("params.yaml")
OUT = Path("out")
KEPT_LABELS = Path("labels")  # copies of those that were filled in under out/
CACHE = Path(".dvc/cache")
RUN_CACHE = CACHE / "runs"

DOWNLOADED = OUT / "downloaded"  # it only puts `plan` after `download`
PLAN = OUT / "plan"
PLAN_CODE = PLAN / "code"
PLAN_LABELS = PLAN / "labels.parquet"
PLAN_ROUNDS = PLAN / "rounds"
PLAN_SIZE = PLAN / "size.json"
PLAN_TAUGHT = PLAN / "taught.json"
PLAN_WEIGHTS = PLAN / "weights.json"

PRETRAIN = OUT / "pretrain"
MASKS = OUT / "masks.safetensors"
EMBED = OUT / "embed"
BASELINE = PRETRAIN / "source-only"

# Inside the folders of `pretrain`, `embed` and the rounds
TRUNK = "trunk.safetensors"
VIEWS = "views.safetensors"
SOURCE_ONLY = "source-only.safetensors"
SUMMARY = "summary.json"

MODEL = OUT / "model"
FINDINGS = OUT / "findings.parquet"
PREDICTIONS = OUT / "predictions.parquet"
METRICS = OUT / "metrics.json"
PLOTS = OUT / "plots"
REPORT = OUT / "report.html"
REVIEW = OUT / "review.csv"
REVIEW_PAGE = OUT / "review.html"


def manifest(role: str) -> Path:
    return PLAN / f"{role}.parquet"


def images(role: str) -> Path:
    return OUT / role / "images.safetensors"


def second_images(role: str) -> Path:
    return OUT / role / "second.safetensors"


def hashes(role: str) -> Path:
    return OUT / role / "hashes.json"


def index(role: str) -> Path:
    return OUT / role / "index.parquet"


def labels(round_: int) -> Path:
    return OUT / f"round-{round_}" / "labels"


def flow(round_: int) -> Path:
    return OUT / f"round-{round_}" / "flow"


def align(round_: int) -> Path:
    return OUT / f"round-{round_}" / "align"
