"""Train the extractor toward the flow's ideal features, and store the next round's features."""

from induda import layout
from induda.params import RunConfig
from induda.stages._run import run_round


def align(params: RunConfig, round_: int) -> str:
    # Imported here, so that a round that is switched off ends before torch loads
    from induda.device import start_stage
    from induda.models.domains import TwoDomainModel
    from induda.storage.tensors import read_tensors
    from induda.training.align import optimiser_for, train_extractor
    from induda.training.embedding import embed
    from induda.training.feed import open_feed
    from induda.training.flow import TrainedFlow
    from induda.training.loop import summarise
    from induda.training.pseudo_labels import PseudoLabels
    from induda.training.rounds import Features, History

    device = start_stage(params.seed, "align", round_)
    before, after = layout.align(round_ - 1), layout.align(round_)
    domains, checkpoint = TwoDomainModel.load(layout.BASELINE, before / layout.CHECKPOINT, device)
    optimiser = optimiser_for(domains, params.align)
    optimiser.restore(checkpoint)
    source = open_feed(layout.images("source"), layout.PRETRAIN / layout.TRUNK, device)
    target = open_feed(layout.images("target"), layout.EMBED / layout.TRUNK, device)
    stored = Features.load(before, device)
    labels = PseudoLabels.load(layout.labels(round_), device)
    flow = TrainedFlow.load(layout.flow(round_), device)
    masks = read_tensors(layout.MASKS, device)[0]["masks"]

    losses = train_extractor(
        domains, optimiser, (source, target), stored, labels, flow, masks, params, round_
    )

    if params.align.steps:  # otherwise the stored features still hold
        new_source = embed(domains.source, source, domains.setup, f"the source in round {round_}")
        new_target = embed(domains.target, target, domains.setup, f"the target in round {round_}")
        stored = Features(new_source.features, stored.source_labels, *new_target[:2])
    record = History.of(domains.source.head, stored, labels.label, losses)
    domains.save(after / layout.CHECKPOINT, optimiser.tensors())
    stored.save(after)
    History.load(before).then(record).save(after)
    agreement = (record.predictions == record.pseudo_labels).float().mean()
    return (
        f"{summarise(losses, ('L_source', 'L_target', 'L_align'))}; "
        f"the head agrees with {agreement:.1%} of the pseudo-labels"
    )


if __name__ == "__main__":
    run_round("align", align, layout.align)
