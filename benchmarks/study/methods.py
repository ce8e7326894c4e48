"""The labeller, the labeller without each of its parts, and its rivals. Each labels a task."""

import warnings
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from benchmarks.study.tasks import Task
from induda.labelling import UNTAUGHT
from induda.labelling.head import fit_head
from induda.labelling.labellers import Evidence, Labelling, refined_labeller
from induda.labelling.space import LabellerSettings
from induda.models.heads import fit_logistic, ridge

Method = Callable[[Task], Tensor]


class Outcome(NamedTuple):
    labelling: Labelling
    probabilities: Tensor  # of the head that a run would ship


def source_only(task: Task) -> Tensor:
    features, _, labels = task.source
    head = fit_logistic(features, labels, int(labels.max()) + 1)
    return F.linear(task.target.features.float(), *head).argmax(1)


def centred(task: Task) -> Tensor:
    """Move the target's mean onto the source's, then ridge regression."""
    xs, xt = (F.normalize(domain.features.float()) for domain in (task.source, task.target))
    wanted = F.one_hot(task.source.labels).float()
    head = ridge(xs, wanted, torch.ones(len(xs)), 1 / xs.shape[1])
    return F.linear(xt - xt.mean(0) + xs.mean(0), *head).argmax(1)


def adapted(task: Task, taught: Tensor | None = None, views: int = 2, **settings: Any) -> Outcome:
    source, target = task.source, task.target
    taught = torch.full_like(target.labels, UNTAUGHT) if taught is None else taught
    torch.manual_seed(0)
    evidence = Evidence(source[:views], source.labels, target[:views], torch.empty(0), taught)
    found = refined_labeller(evidence, LabellerSettings(**settings))
    assert found.support is not None
    head = fit_head(source.features, source.labels, target.features, found.labels, found.support)
    return Outcome(found, F.linear(target.features.float(), *head).softmax(1))


def ours(task: Task, patches: dict[str, Any] | None = None, **settings: Any) -> Tensor:
    with ExitStack() as stack:
        for name, replacement in (patches or {}).items():
            stack.enter_context(patch(f"induda.labelling.{name}", replacement))
        return adapted(task, **settings).probabilities.argmax(1)


def skada(task: Task, name: str) -> Tensor:
    """One of SKADA's shallow adapters, before logistic regression, on 128 principal components."""
    import skada
    from sklearn.decomposition import PCA
    from sklearn.linear_model import LogisticRegression

    labels = task.source.labels.numpy()
    x = F.normalize(torch.cat([task.source.features, task.target.features]).float()).numpy()
    x = PCA(min(128, len(x) - 1), random_state=0).fit_transform(x.astype(float))
    x /= x.std()
    in_source = np.arange(len(x)) < len(labels)
    masked, domains = np.resize(labels, len(x)), np.where(in_source, 1, -2)
    masked[~in_source] = -1
    smaller = min(len(labels), len(x) - len(labels), x.shape[1])
    options = {"n_components": min(32, smaller)} if name == "SubspaceAlignment" else {}
    adapter = getattr(skada, f"{name}Adapter")(**options)
    pipeline = skada.make_da_pipeline(adapter, LogisticRegression())
    with warnings.catch_warnings(action="ignore"):
        pipeline.fit(x, masked, sample_domain=domains)
        return torch.tensor(pipeline.predict(x[~in_source], sample_domain=domains[~in_source]))


RIVALS: dict[str, Method] = {"Source only": source_only, "Centred": centred} | {
    f"SKADA {name}": partial(skada, name=name)
    for name in ("CORAL", "SubspaceAlignment", "OTMapping")
}

ABLATIONS: dict[str, Method] = {
    "No shift": partial(ours, shift=0),
    "No change of class sizes": partial(ours, sizes=1e6),
    "No clustering": partial(ours, coupling=0),
    "Clusters trusted whatever the source's purity": partial(
        ours, patches={"labellers.purity": lambda *_: 1.0}
    ),
    "No cost for class sizes": partial(ours, patches={"labellers.SIZE_COST": 0}),
    "No self-training": partial(ours, patches={"labellers.self_train": lambda _, start: start}),
    "No smoothing": partial(ours, patches={"clustering.REACH": 0, "self_training.REACH": 0}),
    "No learnt metric": partial(ours, patches={"clustering.SHRINKAGE": 1e4}),
    "No frozen view": partial(ours, views=1),
    "Unfamiliar images take part": partial(ours, patches={"labellers.SET_ASIDE": 2}),
}
