"""Label the target, and choose the images to train on in this round."""

from induda import layout
from induda.params import RunConfig
from induda.stages._run import run_round


def stage(config: RunConfig, round_: int) -> str:
    # Imported here, so that a round that is switched off ends before torch loads
    from induda.device import pick_device
    from induda.stages import _stored as stored
    from induda.storage.files import write_json
    from induda.training.labelling import pseudo_label
    from induda.training.state import Features

    features = Features.load(layout.align(round_ - 1), pick_device())
    earlier = stored.labels(round_ - 1) if round_ > 1 else None

    labels = pseudo_label(features, stored.frozen(), stored.taught(), earlier, config, round_)

    churn = (earlier.label != labels.label).float().mean().item() if earlier else None
    confident = int(labels.confident.sum())
    labels.save(layout.labels(round_))
    write_json(layout.labels(round_) / layout.SUMMARY, {"confident": confident, "churn": churn})
    changed = "" if churn is None else f", {churn:.1%} changed"
    classes = len(labels.label.unique())
    return f"{confident} of {len(labels.label)} confident, in {classes} classes{changed}"


if __name__ == "__main__":
    run_round("pseudo-label", stage, layout.labels)
