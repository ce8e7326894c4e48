"""`induda export`: one ONNX file with the crop, the normalisation and the class names inside."""

import importlib.util
import json
import logging
import os
import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from induda.cli.outputs import own_output, require_replaceable
from induda.console import say
from induda.errors import IndudaError, InputError
from induda.models.classifier import Classifier
from induda.predictor import model_folder

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # its own switch comes after its first event

MAX_BYTES = 2 * 10**9  # of one protobuf message
TOLERANCE = 1e-3  # between the two runtimes' outputs


class _Exported(nn.Module):
    def __init__(self, model: Classifier) -> None:
        super().__init__()
        self.model = model

    def forward(self, images: Tensor) -> list[Tensor]:
        model = self.model
        features = model.exact_features(model.crop(images))
        probabilities = model.head(features).softmax(1)
        return [probabilities, *([model.familiarity(features)] if model.familiarity else [])]


def export(folder: Path, output: Path, force: bool = False) -> None:
    if output.suffix.lower() != ".onnx":
        raise InputError(f"{output} must end in .onnx.")
    require_replaceable(output, force)
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise InputError(
            "export needs the `onnx` extra: `pip install onnx onnxruntime onnxscript`."
        )
    model = Classifier.load(model_folder(folder), torch.device("cpu")).to(
        memory_format=torch.contiguous_format
    )
    if sum(tensor.nbytes for tensor in model.state_dict().values()) > MAX_BYTES:
        raise InputError(f"{folder} is above 2 GB, which is the most that one ONNX file can hold.")
    network = _Exported(model).eval().requires_grad_(False)
    side = model.config.preprocessing.resize
    # Smooth like photographs, to which a model answers less evenly than to noise
    coarse = torch.rand(5, 3, 6, 6, generator=torch.Generator().manual_seed(0))
    samples = nn.functional.interpolate(coarse, side, mode="bilinear")

    outputs = ["probabilities", *(["unfamiliar"] if model.familiarity else [])]
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            network,
            (samples[:2],),
            input_names=["images"],
            output_names=outputs,
            dynamic_shapes=({0: "batch"},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # stack traces, with the paths of the exporting machine
    program.model.metadata_props.update(
        format=str(model.format),
        classes=json.dumps(model.config.classes),
        ranges=json.dumps(model.config.preprocessing.ranges),
        input=f"RGB from 0 to 1, squashed to {side} x {side} with antialiased bilinear resizing",
    )
    with own_output(output, force) as partial:
        partial.write_bytes(program.model_proto.SerializeToString())
        difference = _largest_difference(partial, network, samples)
        if not difference <= TOLERANCE:
            raise IndudaError(
                f"onnxruntime and torch differ by {difference:.1e}; nothing was written."
            )
    say(f"Wrote {output}. onnxruntime's results are within {difference:.1e} of torch's.")
    say(f"It takes float32 `images` of shape (batch, 3, {side}, {side}), RGB from 0 to 1.")
    say(f"It gives {' and '.join(f'`{name}`' for name in outputs)}.")


def _largest_difference(file: Path, network: nn.Module, samples: Tensor) -> float:
    import onnxruntime

    session = onnxruntime.InferenceSession(file.read_bytes(), providers=["CPUExecutionProvider"])
    differences = [
        (torch.from_numpy(theirs) - ours).flatten()
        for batch in samples.split([1, 4])  # other sizes than the traced one
        for theirs, ours in zip(
            session.run(None, {"images": batch.numpy()}), network(batch), strict=True
        )
    ]
    return float(torch.cat(differences).abs().max())
