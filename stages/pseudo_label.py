"""Label the target by clustering, and choose the images to train on in this round."""

from induda import layout
from induda.params import RunConfig
from induda.stages._run import run_round


def pseudo_label(params: RunConfig, round_: int) -> str:
    # Imported here, so that a round that is switched off ends before torch loads
    from induda.device import start_stage
    from induda.storage.files import write_json
    from induda.storage.tensors import write_tensors
    from induda.training.labelling import confident_images, label_target
    from induda.training.pseudo_labels import PseudoLabels
    from induda.training.rounds import Features, History

    device = start_stage(params.seed, "pseudo-label", round_)
    stored = Features.load(layout.align(round_ - 1), device)
    labelling = label_target(stored, params.label, after_round=round_ - 1)
    labels = PseudoLabels(
        labelling.labels, labelling.distances, confident_images(labelling, params.label, round_)
    )
    earlier = History.load(layout.align(round_ - 1)).pseudo_labels
    churn = (earlier[-1] != labels.label.cpu()).float().mean().item() if len(earlier) else None

    folder = layout.labels(round_)
    labels.save(folder)
    tensors = {"centres": labelling.centres, "probabilities": labelling.probabilities}
    write_tensors(folder / layout.CENTRES, tensors)
    confident = int(labels.confident.sum())
    write_json(folder / layout.SUMMARY, {"confident": confident, "churn": churn})
    changed = "" if churn is None else f", {churn:.1%} changed"
    classes = len(labels.label.unique())
    return f"{confident} of {len(labels.label)} confident, in {classes} classes{changed}"


if __name__ == "__main__":
    run_round("pseudo-label", pseudo_label, layout.labels)
