"""Train the flow on the round's stored features."""

from induda import layout
from induda.params import RunConfig
from induda.stages._run import run_round


def flow(params: RunConfig, round_: int) -> str:
    # Imported here, so that a round that is switched off ends before torch loads
    from induda.device import start_stage
    from induda.storage.tensors import read_tensors
    from induda.training.flow import TrainedFlow, train_flow
    from induda.training.loop import summarise
    from induda.training.pseudo_labels import PseudoLabels
    from induda.training.rounds import Features

    device = start_stage(params.seed, "flow", round_)
    trained, losses = train_flow(
        TrainedFlow.load(layout.flow(round_ - 1), device) if round_ > 1 else None,
        Features.load(layout.align(round_ - 1), device),
        PseudoLabels.load(layout.labels(round_), device),
        read_tensors(layout.MASKS, device)[0]["masks"],
        params,
        round_,
    )
    trained.save(layout.flow(round_))
    return summarise(losses, ("L_swap", "L_con"))


if __name__ == "__main__":
    run_round("flow", flow, layout.flow)
