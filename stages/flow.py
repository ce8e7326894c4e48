"""Train the flow on the round's stored features."""

from induda import layout
from induda.params import RunConfig
from induda.stages._run import run_round


def stage(config: RunConfig, round_: int) -> str:
    # Imported here, so that a round that is switched off ends before torch loads
    from induda.device import pick_device
    from induda.stages import _stored as stored
    from induda.training.flow import TrainedFlow, train_flow
    from induda.training.loop import summarise
    from induda.training.state import Features

    device = pick_device()
    earlier = TrainedFlow.load(layout.flow(round_ - 1), config.flow, device) if round_ > 1 else None
    features = Features.load(layout.align(round_ - 1), device)

    flow = train_flow(earlier, features, stored.labels(round_), stored.masks(), config, round_)

    flow.save(layout.flow(round_), config.flow)
    return summarise(flow.losses, ("L_swap", "L_con"))


if __name__ == "__main__":
    run_round("flow", stage, layout.flow)
