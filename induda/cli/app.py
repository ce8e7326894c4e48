"""The command line. Each command imports what it needs, so that `--help` answers at once."""

from pathlib import Path
from typing import Annotated, Any

import typer

from induda.console import faults_as_messages, say
from induda.startup import tune_process

app = typer.Typer(
    help="Adapt an image classifier to a domain in which you have no labels.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

_SOURCE = "Labelled images: class folders, an archive, a list, a CSV, Parquet, or a name."
_TARGET = "The images to adapt to, in any of the same forms. They need no labels."
Presets = Annotated[
    list[str] | None,
    typer.Option(
        "--preset",
        metavar="NAME",
        help="siglip2 (the default), small, dinov2, resnet50, paper, demo or light. Repeatable.",
    ),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="A value for params.yaml. May be repeated."),
]
Labels = Annotated[
    str | None,
    typer.Option(metavar="FILE", help="A few target labels: a filled-in review, or any table."),
]
Force = Annotated[
    bool, typer.Option("--force", help="Replace an output that is not IndUDA's own, or was edited.")
]
Model = Annotated[Path, typer.Argument(help="A model folder, such as out/model.")]


def _given(assignments: list[str] | None, **options: str | None) -> dict[str, Any]:
    """The values for params.yaml: the options that were named, and then `--set`."""
    from induda.project.settings import parse_assignments

    named = {key: value for key, value in options.items() if value is not None}
    return named | parse_assignments(assignments or [])


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        say(f"induda {version('induda')}")
        raise typer.Exit


@app.callback()
def options(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version and exit.")
    ] = False,
) -> None:
    pass


@app.command()
def adapt(
    source: Annotated[str, typer.Argument(help=_SOURCE)],
    target: Annotated[str, typer.Argument(help=_TARGET)],
    folder: Annotated[
        Path | None, typer.Option("--dir", help="The project folder. Without it: induda-project.")
    ] = None,
    labels: Labels = None,
    presets: Presets = None,
    assignments: Assignments = None,
) -> None:
    """The whole job: make a project, run it, and say how it went."""
    from induda.cli.run import adapt

    values = _given(assignments, source=source, target=target, labels=labels)
    raise typer.Exit(adapt(folder and folder.expanduser(), presets or [], values))


@app.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The project folder.")],
    source: Annotated[str | None, typer.Option(help=f"{_SOURCE} Without it: the demo.")] = None,
    target: Annotated[str | None, typer.Option(help=_TARGET)] = None,
    labels: Labels = None,
    presets: Presets = None,
    assignments: Assignments = None,
) -> None:
    """Make or update a project folder, in which `dvc repro` and `dvc exp run` work."""
    from induda.project.create import initialised

    values = _given(assignments, source=source, target=target, labels=labels)
    with initialised(folder.expanduser(), presets or [], values) as params:
        say(f"{params.source} > {params.target}, on {params.backbone}")
        say(f"Ready. In {folder.absolute()}, run `induda run` or `dvc repro`.", "green")


@app.command()
def run(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="The project folder.")] = Path(),
    labels: Labels = None,
) -> None:
    """Run or resume a project: `dvc repro`, after mending what a kill has left of DVC's files."""
    from induda.cli.run import run

    raise typer.Exit(run(folder.expanduser(), labels))


@app.command()
def check(
    source: Annotated[str, typer.Argument(help=_SOURCE)],
    target: Annotated[str | None, typer.Argument(help=_TARGET)] = None,
) -> None:
    """Read the images, train nothing, and say what was found."""
    from induda.cli.check import check

    check(source, target)


@app.command()
def predict(
    model: Model,
    images: Annotated[list[str], typer.Argument(help="Image files, folders, archives or lists.")],
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            help="A .csv or .parquet file, a .json file for Label Studio, or a FOLDER/ to sort "
            "the images into. Without it: CSV, printed.",
        ),
    ] = None,
    force: Force = False,
) -> None:
    """Label images: path, label, confidence, and how unfamiliar each is."""
    from induda.cli.predict import predict

    place = Path(output).expanduser() if output else None
    predict(model, images, place, force, as_folder=(output or "").endswith("/"))


@app.command()
def export(
    model: Model,
    output: Annotated[Path, typer.Option("--output", "-o", help="An .onnx or .safetensors file.")],
    force: Force = False,
) -> None:
    """Write one self-contained ONNX file, or a state dict for timm, and check it."""
    from induda.cli.export import export

    export(model.expanduser(), output.expanduser(), force)


@app.command()
def clean(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="The project folder.")] = Path(),
    embeddings: Annotated[
        bool, typer.Option("--embeddings", help="Also forget all projects' remembered embeddings.")
    ] = False,
) -> None:
    """Free the disk space that earlier settings left. Current and committed results stay."""
    from induda.cli.clean import clean

    clean(folder.expanduser(), embeddings)


@app.command()
def serve(
    port: Annotated[
        int | None,
        typer.Option(min=1, max=65535, help="For the server. Without it: 4200, or a free one."),
    ] = None,
) -> None:
    """Serve this project's Prefect deployments, on a server of our own unless one is configured."""
    from induda.pipeline.serve import serve

    serve(port)


def main() -> None:
    tune_process()
    with faults_as_messages():
        app()
