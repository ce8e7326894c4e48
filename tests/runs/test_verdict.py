import pytest
from support import metrics_of, run_stages

from induda.report.verdict import judge

LONGER = {"pretrain__steps": 100, "align__steps": 30, "rounds": 2}


def test_a_healthy_run_is_called_healthy(shapes, tmp_path):
    metrics = metrics_of(run_stages(tmp_path, *shapes, **LONGER))
    assert metrics["accuracy"] == 1
    assert judge(metrics).text() == "The run looks healthy."


@pytest.mark.parametrize(
    "sabotage", [{"align__lr": 300.0}, {"pretrain__steps": 0, "align__steps": 0}], ids=str
)
def test_a_broken_run_says_so_in_the_terminal(shapes, tmp_path, capsys, sabotage):
    run_stages(tmp_path, *shapes, report=True, **LONGER | sabotage)
    assert "This run went wrong" in capsys.readouterr().err
