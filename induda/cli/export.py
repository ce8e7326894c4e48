"""`induda export`: a self-contained ONNX file, or a state dict that plain timm loads."""

import importlib.util
import json
import logging
import os
import warnings
from pathlib import Path
from typing import Any

import msgspec
import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from induda.cli.outputs import own_output, require_replaceable
from induda.console import say
from induda.errors import IndudaError, InputError
from induda.models.backbones import size_options
from induda.models.classifier import Classifier
from induda.models.traits import traits_of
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
    write = {".onnx": _write_onnx, ".safetensors": _write_state_dict}.get(output.suffix.lower())
    if write is None:
        raise InputError(f"{output} must end in .onnx or .safetensors.")
    require_replaceable(output, force)
    model = Classifier.load(model_folder(folder), torch.device("cpu")).requires_grad_(False)
    # Smooth like photographs, to which a model answers less evenly than to noise
    coarse = torch.rand(5, 3, 6, 6, generator=torch.Generator().manual_seed(0))
    samples = nn.functional.interpolate(coarse, model.config.preprocessing.resize, mode="bilinear")
    write(model.to(memory_format=torch.contiguous_format), samples, output, force)


@torch.no_grad()
def _write_state_dict(model: Classifier, samples: Tensor, output: Path, force: bool) -> None:
    name, classes, steps = model.config.backbone, model.config.classes, model.config.preprocessing
    if not traits_of(name).pretrained:
        raise InputError(f"{name} is no timm model. Export it to an .onnx file.")
    import timm

    options = {"num_classes": len(classes), **size_options(name, steps.crop)}
    network: Any = timm.create_model(name, **options).eval()
    state = network.state_dict() | model.backbone.state_dict()
    # What the backbone lacks is the classifier. A distilled model has two, and averages them
    for key in state.keys() - model.backbone.state_dict().keys():
        ours = model.head.bias if key.endswith(".bias") else model.head.weight * model.scale
        if ours.numel() == state[key].numel():
            state[key] = ours.reshape(state[key].shape)
    described = {"backbone": name, "classes": json.dumps(classes)}
    described["preprocessing"] = msgspec.json.encode(steps).decode()

    with own_output(output, force) as partial:
        partial.write_bytes(save({key: t.clone() for key, t in state.items()}, described))
        network.load_state_dict(load_file(partial), strict=False)
        pixels = model.crop(samples)
        theirs = network((pixels - model.mean) / model.std).softmax(1)
        if not (theirs - model(pixels).softmax(1)).abs().max() <= TOLERANCE:
            raise IndudaError(f"timm's head for {name} is not a plain one. Export to .onnx.")
    arguments = ", ".join(f"{key}={value}" for key, value in options.items())
    say(f"Wrote {output}, with the class names in its metadata. To load it:")
    say(f"    timm.create_model({name!r}, {arguments}, checkpoint_path={str(output)!r}).eval()")
    say(
        f"Squash images to {steps.resize} x {steps.resize}, keep the central {steps.crop}, and "
        f"normalise by the mean {steps.mean} and the deviation {steps.std}."
    )


def _write_onnx(model: Classifier, samples: Tensor, output: Path, force: bool) -> None:
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise InputError(
            "export needs the `onnx` extra: `pip install onnx onnxruntime onnxscript`."
        )
    if sum(tensor.nbytes for tensor in model.state_dict().values()) > MAX_BYTES:
        raise InputError("the model is above 2 GB, which is the most that one ONNX file can hold.")
    network, side = _Exported(model).eval(), model.config.preprocessing.resize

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
