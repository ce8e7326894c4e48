"""Write the images worth labelling, as a table and as a page."""

from induda import layout
from induda.console import warn
from induda.data.entries import path_of
from induda.data.manifest import read_entries
from induda.params import RunConfig
from induda.review.choice import review_table
from induda.review.labels import load_labels
from induda.review.page import render
from induda.review.sheet import write_sheet
from induda.stages._run import run
from induda.storage.files import write_text
from induda.storage.rows import Rows
from induda.storage.tables import read_table


def stage(config: RunConfig) -> str:
    (source, info), (target, _) = (read_entries(layout.index(r)) for r in ("source", "target"))
    predictions, labels = read_table(layout.PREDICTIONS)[0], load_labels(layout.PLAN_LABELS)
    classes, pixels = info["classes"], [Rows(layout.images(r)) for r in ("source", "target")]

    review = review_table(predictions, target, labels, len(classes), config.seed)

    page = render(review, classes, (source, pixels[0]), (target, pixels[1]))
    write_text(layout.REVIEW_PAGE, page)
    for note in write_sheet(
        layout.REVIEW, review, path_of(config.labels) if config.labels else None
    ):
        warn(note)
    return f"{review['label'].null_count} images to label in {layout.REVIEW_PAGE}"


if __name__ == "__main__":
    run("review", stage)
