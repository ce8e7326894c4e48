"""Small generated images, and ways to run the product on them."""

import contextlib
import csv
import importlib
import json
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
import psutil
import pyarrow.parquet as pq
from PIL import Image, ImageDraw

from induda.project.settings import ParamsFile

CHECKOUT = Path(__file__).parent.parent
CLASSES = ("bar", "disc", "ring")
QUICK = {"rounds": 1, "pretrain.steps": 30, "flow.steps": 4, "align.steps": 4}
QUICK_OPTIONS = [word for key, value in QUICK.items() for word in ("--set", f"{key}={value}")]


def draw(number, random, tint=(1, 1, 1)):
    """Class 0 is a bar, 1 a disc, 2 a ring, and each later one a fixed pattern of dots."""
    image = Image.new("L", (32, 32))
    pen = ImageDraw.Draw(image)
    x, y = random.integers(13, 20, 2)
    if number == 0:
        pen.rectangle((x - 12, y - 2, x + 12, y + 2), 255)
    elif number < 3:
        pen.ellipse((x - 10, y - 10, x + 10, y + 10), 255 * (number == 1), 255, 3)
    else:
        for dx, dy in np.random.default_rng(number).integers(-10, 10, (6, 2)):
            pen.rectangle((x + dx, y + dy, x + dx + 4, y + dy + 4), 255)
    pixels = np.asarray(image)[..., None] * np.array(tint) * 0.8 + random.integers(
        0, 40, (32, 32, 3)
    )
    return Image.fromarray(pixels.astype(np.uint8))


def draw_domain(root, seed, classes=CLASSES, sizes=10, tint=(1, 1, 1)):
    random = np.random.default_rng(seed)
    for number, (name, size) in enumerate(
        zip(classes, np.broadcast_to(sizes, len(classes)), strict=True)
    ):
        for index in range(size):
            (root / name).mkdir(parents=True, exist_ok=True)
            draw(number, random, tint).save(root / name / f"{number}-{index}.png")
    return root


def rearranged(origin, root, place):
    """A copy of class folders, with each image at `place(class, file name)`."""
    for file in sorted(origin.glob("*/*.png")):
        destination = root / place(file.parent.name, file.name)
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, destination)
    return root


def run_stages(folder, source, target, presets=(), report=False, **values):
    """A quick run in this process. `flow__steps` means `flow.steps`."""
    values = {key.replace("__", "."): value for key, value in values.items()}
    settings = ParamsFile()
    settings.apply_presets(presets)
    settings.update(QUICK | {"source": str(source), "target": str(target)} | values)
    config = settings.finish()
    shutil.rmtree(folder / "out", ignore_errors=True)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "params.yaml").write_text(settings.text())

    def run(*names, arguments=()):
        for name in names:
            importlib.import_module(f"induda.stages.{name}").stage(config, *arguments)

    with contextlib.chdir(folder):
        run("plan")
        for role in ("source", "target"):
            run("split", arguments=[role])
        run("pretrain", "masks", "embed")
        for round_ in range(1, config.rounds + 1):
            run("pseudo_label", "flow", "align", arguments=[round_])
        run("finish", "evaluate", *["report", "review"] * report)
    return folder


def fill_in(review, most=None):
    """Label the first rows of a review of `draw_domain`'s images truly, where the file lies."""
    header, *rows = csv.reader(review.read_text().splitlines())
    for row in rows[:most]:
        row[-1] = CLASSES[int(Path(row[0]).name[0])]
    with review.open("w") as file:
        csv.writer(file).writerows([header, *rows])
    return review


def command(*words, cwd=None, code=0, env=None):
    """Run a real command. Returns all that it printed."""
    done = subprocess.run(
        list(map(str, words)),
        cwd=cwd,
        env=env,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert done.returncode == code, done.stdout
    return done.stdout


def stages_run(output):
    """The stages that did work, by the one-line result that each prints."""
    lines = (line for line in output.splitlines() if line.endswith(" s)"))
    return [line.partition(":")[0] for line in lines]


def metrics_of(folder):
    return json.loads((folder / "out/metrics.json").read_text())


def predictions_of(folder):
    return pq.read_table(folder / "out/predictions.parquet").to_pylist()


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def processes_in(folder, containing="induda."):
    """Living processes that work in or below `folder`."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            words = " ".join(process.cmdline())
            if containing in words and Path(process.cwd()).is_relative_to(folder):
                found.append(process)
    return found
