"""Whole runs on small images, with the stages called in this process."""

import shutil

import pytest
import torch
from safetensors.torch import load_file
from support import CLASSES, draw_domain, metrics_of, predictions_of, rearranged, run_stages

ROUND_FILES = (
    "labels/pseudo-labels.parquet",
    "flow/flow.safetensors",
    "align/checkpoint.safetensors",
)


def by_name(folder):
    return {
        r["path"].rpartition("/")[2]: (r["label"], r["confidence"]) for r in predictions_of(folder)
    }


@pytest.mark.parametrize(
    "place",
    [lambda c, f: f, lambda c, f: f"{CLASSES[int(f[2]) % 3]}/{f}"],
    ids=["flat", "mislabelled"],
)
def test_target_labels_change_nothing_but_the_scores(finished, shapes, tmp_path, place):
    other = run_stages(
        tmp_path / "run", shapes[0], rearranged(shapes[1], tmp_path / "target", place)
    )
    assert by_name(other) == by_name(finished)
    for file in ("out/target/images.safetensors", "out/model/model.safetensors"):
        assert (other / file).read_bytes() == (finished / file).read_bytes()
    assert metrics_of(other).get("accuracy", 0) < 0.6 < metrics_of(finished)["accuracy"]


def test_the_metrics_are_those_of_the_predictions(finished):
    rows, metrics = predictions_of(finished), metrics_of(finished)
    assert [row["true_label"] for row in rows] == [row["path"].split("/")[0] for row in rows]
    for metric, column in [("accuracy", "label"), ("source_only_accuracy", "source_only_label")]:
        assert metrics[metric] == pytest.approx(
            sum(r[column] == r["true_label"] for r in rows) / 30
        )


def test_no_rounds_give_the_source_only_model(shapes, tmp_path):
    run_stages(tmp_path, *shapes, rounds=0, report=True)
    shipped, baseline = (
        load_file(tmp_path / f"out/{name}/model.safetensors")
        for name in ("model", "pretrain/source-only")
    )
    assert all(shipped[name].equal(tensor) for name, tensor in baseline.items())
    assert metrics_of(tmp_path)["accuracy"] == metrics_of(tmp_path)["source_only_accuracy"]


def test_a_round_without_steps_hands_on_the_features_that_the_model_gives(shapes, tmp_path):
    still = {"model__light": True, "align__lr": 1e-12, "align__head_lr": 1e-12}
    runs = [run_stages(tmp_path / str(n), *shapes, align__steps=n, **still) for n in (0, 1)]
    kept, computed = (load_file(run / "out/round-1/align/features.safetensors") for run in runs)
    torch.testing.assert_close(kept, computed, atol=0.05, rtol=0.02)


def test_adding_a_round_leaves_the_earlier_ones_as_they_were(finished, shapes, tmp_path):
    run_stages(tmp_path, *shapes, rounds=2)
    for file in ROUND_FILES:
        assert (tmp_path / "out/round-1" / file).read_bytes() == (
            finished / "out/round-1" / file
        ).read_bytes()


def test_the_model_has_the_targets_batch_norm(finished):
    model = load_file(finished / "out/model/model.safetensors")
    checkpoint = load_file(finished / "out/round-1/align/checkpoint.safetensors")
    name = "backbone.stages.0.1.running_mean"
    assert model[name].equal(checkpoint[f"target.{name}"])
    assert not model[name].allclose(checkpoint[f"source.{name}"], atol=1e-3)


@pytest.mark.parametrize(
    ("values", "first_changed"),
    [
        ({"label__method": "kmeans"}, 0),
        ({"label__d0": 0.5}, 0),
        ({"flow__swap": 0.0}, 1),
        ({"flow__con": 0.0}, 1),
        ({"flow__kind": "two-flows"}, 1),
        ({"flow__kind": "doublemap"}, 1),
        ({"flow__blocks": 1}, 1),
        ({"flow__distance": "l2"}, 1),
        ({"flow__steps": 0}, 1),
        ({"tau_frac": 1.0}, 1),
        ({"align__noise": False}, 2),
        ({"align__distance": "l2"}, 2),
        ({"align__loss": "can"}, 2),
        ({"align__gamma": 0.0}, 2),
        ({"align__softmax": True}, 2),
        ({"align__augment": "photo"}, 2),
        ({"align__augment": "paper"}, 2),
    ],
    ids=str,
)
def test_a_variant_changes_its_own_stage_and_no_earlier_one(
    finished, shapes, tmp_path, values, first_changed
):
    run_stages(tmp_path, *shapes, **values)
    same = [
        (tmp_path / "out/round-1" / file).read_bytes()
        == (finished / "out/round-1" / file).read_bytes()
        for file in ROUND_FILES
    ]
    assert same == [stage < first_changed for stage in range(3)]


@pytest.mark.parametrize(
    ("source_sizes", "target_sizes", "values"),
    [
        ((1, 2, 10), 7, {}),
        ((6, 6, 0), (10, 10, 0), {}),
        (10, (1, 0, 0), {}),
        (10, (12, 0, 0), {}),
        (10, 10, {"label__d0": 1e-9}),
    ],
    ids=["tiny classes", "two classes", "one image", "one class", "nothing confident"],
)
def test_small_and_odd_inputs_train(tmp_path, source_sizes, target_sizes, values):
    source = draw_domain(tmp_path / "s", 0, sizes=source_sizes)
    target = draw_domain(tmp_path / "t", 1, sizes=target_sizes)
    run = run_stages(tmp_path / "run", source, target, report=True, **values)
    assert len(predictions_of(run)) == len(list(target.glob("*/*")))
    assert metrics_of(run)["accuracy"] >= 0.6


def test_identical_images_give_a_result_that_is_called_wrong(shapes, tmp_path):
    from induda.report.verdict import judge

    for name in CLASSES:
        (tmp_path / "same" / name).mkdir(parents=True)
        for copy in range(4):
            shutil.copy(shapes[0] / "bar/0-0.png", tmp_path / "same" / name / f"{copy}.png")
    run = run_stages(tmp_path / "run", tmp_path / "same", tmp_path / "same", report=True)
    assert judge(metrics_of(run)).level == "bad"


def test_steps_grow_with_the_target(shapes, tmp_path, monkeypatch):
    monkeypatch.setattr("induda.training.align.STEPS_SUIT_IMAGES", 10)
    run_stages(tmp_path, *shapes)
    assert len(load_file(tmp_path / "out/round-1/align/history.safetensors")["losses"]) == 12
