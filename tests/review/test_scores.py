"""The choice of images, and what their labels say, on made-up findings."""

import pyarrow as pa
import pytest

from induda.data.entries import Entry
from induda.report.accuracy import accuracy_lines, source_only_advice
from induda.review.choice import review_table
from induda.review.labels import Label
from induda.scoring import Findings, evaluate

SOURCE = [Entry("", label=name) for name in "ab"]


def run(labels=(), size=300, seed=0, folder="", turn=1, copies=0):
    """The model says `a` and is the surer the later the image; source only says `b`."""
    target = [Entry(f"{folder}{n}.png", hash=str(n % (size - copies))) for n in range(size)]
    rows = {
        "label": ["a"] * size,
        "source_only_label": ["b"] * size,
        "confidence": [n / size for n in range(size)][::turn],
        "teach_rank": pa.array([n if n < 48 else None for n in range(size)][::turn], pa.int64()),
    }
    findings = Findings(pa.table(rows), ["a", "b"], {}, {"rounds": []})
    predictions, metrics, plots = evaluate(findings, SOURCE, target, labels, seed)
    return review_table(predictions, target, labels, 2, seed).to_pylist(), metrics, plots


def paths(review, purpose):
    return [row["path"] for row in review if row["purpose"] == purpose and not row["label"]]


def answers(review, purpose, names):
    chosen = zip(paths(review, purpose), names, strict=False)
    return [Label(path, path.removesuffix(".png"), purpose, name) for path, name in chosen]


@pytest.mark.parametrize(
    ("size", "teach", "audit"), [(300, 24, 40), (64, 24, 40), (30, 15, 15), (1, 1, 0)]
)
def test_how_many_are_proposed(size, teach, audit):
    review = run(size=size)[0]
    assert (len(paths(review, "teach")), len(paths(review, "audit"))) == (teach, audit)
    assert len({row["path"] for row in review}) == len(review)
    assert all((row["suggestion"] is None) == (row["purpose"] == "audit") for row in review)


def test_the_audit_follows_the_seed_and_not_the_model():
    first, other = run()[0], run(turn=-1)[0]
    assert paths(first, "audit") == paths(other, "audit") != paths(run(seed=1)[0], "audit")
    ranked = [f"{n}.png" for n in range(48) if f"{n}.png" not in paths(first, "audit")]
    assert paths(first, "teach") == ranked[:24] != paths(other, "teach")


def test_a_later_review_goes_on_and_carries_the_earlier_labels():
    first = run()[0]
    labels = answers(first, "teach", "a" * 24) + answers(first, "audit", [None, *"a" * 29])
    second, metrics, _ = run(labels)
    assert paths(second, "audit")[:10] == paths(first, "audit")[30:]
    assert not {*paths(second, "teach"), *paths(second, "audit")} & {x.path for x in labels}
    carried = [(row["path"], row["purpose"], row["label"]) for row in second[64:]]
    assert carried == [(x.path, x.purpose, x.name or "none of these") for x in labels]
    assert metrics["random_sample"]
    assert run(labels + answers(second, "audit", "a" * 40))[1]["random_sample"]


def test_the_scores_are_the_textbooks():
    labels = answers(run()[0], "audit", [*"a" * 8, *"b" * 2, None])
    _, metrics, plots = run(labels)
    assert (metrics["accuracy"], metrics["scored_images"], metrics["no_class_images"]) == (
        0.8,
        10,
        1,
    )
    assert [metrics["accuracy_low"], metrics["accuracy_high"]] == pytest.approx(
        [0.4439, 0.9748], abs=1e-4
    )
    assert metrics["gain_p_value"] == pytest.approx(2 * (1 + 10 + 45) / 1024)
    assert [list(row.values()) for row in metrics["recall_by_class"]] == [
        ["a", 8, 1, 0],
        ["b", 2, 0, 1],
    ]
    assert plots["thresholds"][0] == {"threshold": 0, "accepted": 300, "labelled": 11, "right": 8}
    assert plots["thresholds"][1]["accepted"] == 150
    assert "may be chance" in accuracy_lines(metrics)[1] and not source_only_advice(metrics)


def test_labels_that_were_not_drawn_are_called_that():
    picked = [Label(f"{n}.png", str(n), "audit", "a") for n in range(24)]
    assert "may not be a random sample" in " ".join(accuracy_lines(run(picked)[1]))
    assert "random" not in " ".join(accuracy_lines(run(folder="a/")[1]))


def test_a_better_source_only_is_said_with_the_way_to_use_it():
    advice = source_only_advice(run(answers(run()[0], "audit", "b" * 10))[1])
    assert "100.0% against 0.0%. To use it, give out/pretrain/source-only to" in advice


def test_taught_images_and_their_copies_are_never_scored():
    taught = [Label("a/0.png", "0", "teach", "a")]
    metrics = run(taught, size=10, folder="a/", copies=1)[1]
    assert (metrics["scored_images"], metrics["taught_images"]) == (8, 2)
    assert "accuracy" not in run(taught, size=1, folder="a/")[1]
