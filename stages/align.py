"""Train the extractor toward the flow's ideal features, and store the next round's features."""

from induda import layout
from induda.params import RunConfig
from induda.stages._run import run_round


def stage(config: RunConfig, round_: int) -> str:
    # Imported here, so that a round that is switched off ends before torch loads
    from induda.device import pick_device
    from induda.stages import _stored as stored
    from induda.training.align import align
    from induda.training.flow import TrainedFlow
    from induda.training.loop import summarise
    from induda.training.state import RoundState

    before = RoundState.load(layout.BASELINE, layout.align(round_ - 1), pick_device())
    flow = TrainedFlow.load(layout.flow(round_), config.flow, pick_device())
    labels, masks = stored.labels(round_), stored.masks()

    after = align(before, stored.SOURCE, stored.TARGET, labels, flow, masks, config, round_)

    after.save(layout.align(round_))
    losses = after.history.losses[len(before.history.losses) :]
    agreement = (after.history.predictions[-1] == after.history.pseudo_labels[-1]).float().mean()
    return (
        f"{summarise(losses, ('L_source', 'L_target', 'L_align'))}; "
        f"the head agrees with {agreement:.1%} of the pseudo-labels"
    )


if __name__ == "__main__":
    run_round("align", stage, layout.align)
