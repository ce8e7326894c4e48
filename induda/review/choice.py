"""Which images a person is asked to label."""

from collections.abc import Collection, Iterable, Sequence

import pyarrow as pa

from induda.data.entries import Entry
from induda.data.manifest import content_hash
from induda.review.labels import AUDIT, NONE_OF_THESE, TEACH, Label
from induda.review.taught import teach_count

AUDIT_COUNT = 40
MOST_SKIPPED = 0.1  # of a sample that still counts as random
COLUMNS = pa.schema((name, pa.string()) for name in ("path", "purpose", "suggestion", "label"))


def audit_order(hashes: Iterable[str], seed: int) -> list[str]:
    """Each content once. No model has a say in the order, and every later run continues it."""
    return sorted(set(hashes), key=lambda hash_: content_hash(f"{seed} {hash_}".encode()))


def is_random_sample(labelled: Collection[str], hashes: Iterable[str], seed: int) -> bool:
    """Whether the `labelled` are the start of the audit's order, as a whole target also is."""
    order = audit_order(hashes, seed)
    reached = max(place for place, hash_ in enumerate(order, 1) if hash_ in labelled)
    return len(labelled) >= (1 - MOST_SKIPPED) * reached


def review_table(
    predictions: pa.Table, target: Sequence[Entry], labels: Sequence[Label], classes: int, seed: int
) -> pa.Table:
    """The next images to label, and below them the earlier labels, so that one file holds all."""
    # Past the model's own ranking, which the audit may use up, the least sure come first
    ranked = predictions.sort_by(
        [(key, "ascending") for key in ("teach_rank", "confidence", "row")]
    )
    suggestions: dict[str, tuple[str, str]] = {}
    for row, name in zip(ranked["row"].to_pylist(), ranked["label"].to_pylist(), strict=True):
        suggestions.setdefault(target[row].hash, (target[row].path, name))
    for label in labels:
        suggestions.pop(label.hash, None)

    left, wanted = len(suggestions), teach_count(classes)
    drawn = audit_order(suggestions, seed)[: min(AUDIT_COUNT, max(left - wanted, left // 2))]
    audit = [(suggestions.pop(hash_)[0], AUDIT, None, None) for hash_ in drawn]
    teach = [(path, TEACH, name, None) for path, name in list(suggestions.values())[:wanted]]
    earlier = [(x.path, x.purpose, None, x.name or NONE_OF_THESE) for x in labels]
    rows = [dict(zip(COLUMNS.names, row, strict=True)) for row in (*teach, *audit, *earlier)]
    return pa.Table.from_pylist(rows, COLUMNS)
