import pytest
from support import CLASSES, metrics_of, rearranged, run_stages

from induda.report.verdict import judge

LONGER = {"pretrain__steps": 100, "align__steps": 30, "rounds": 2}
SOUND = {
    "support": 0.95,
    "source_purity": 0.95,
    "changed": 0.1,
    "largest_class": 0.4,
    "follows_labeller": 1.0,
    "churn": 0.0,
}


def test_a_healthy_run_is_called_healthy(shapes, tmp_path):
    metrics = metrics_of(run_stages(tmp_path, *shapes, **LONGER))
    assert (metrics["accuracy"], metrics["verdict"]) == (1, "good")
    assert judge(metrics).text() == "The run looks healthy."


def test_a_broken_run_says_so_in_the_terminal(shapes, tmp_path, capsys):
    """Every class folder holds all three shapes."""
    source = rearranged(shapes[0], tmp_path / "mixed", lambda _, n: f"{CLASSES[int(n[2]) % 3]}/{n}")
    (tmp_path / "run").mkdir()
    metrics = metrics_of(run_stages(tmp_path / "run", source, shapes[1], report=True))
    assert metrics["verdict"] == "bad"
    assert "This run went wrong" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("signs", "level"),
    [
        ({}, "good"),
        ({"largest_class": 1.0, "changed": 0.0}, "bad"),  # a constant classifier agrees with itself
        ({"support": 0.85}, "doubtful"),
        ({"source_purity": 0.65}, "doubtful"),
        ({"changed": 0.85}, "doubtful"),  # as when a poor baseline is put right
    ],
)
def test_any_one_weak_sign_sets_the_level(signs, level):
    assert judge(SOUND | signs).level == level


def test_a_run_without_rounds_is_not_told_to_train_more_gently():
    lagging = SOUND | {"follows_labeller": 0.8}
    assert "align.lr" in judge(lagging).text()
    del lagging["churn"]
    assert "align.lr" not in judge(lagging).text()
    assert "`rounds`" in judge(lagging).text()
