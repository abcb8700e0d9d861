"""The shipped campaign files, with the real jobs."""

import subprocess
import sys

from msgspec.structs import replace

import ctsid
from ctsid.pipelines.jobs import job_for
from tests.cluster.processes import ROOT

CAMPAIGNS = ROOT / "flows" / "campaigns"


def checked_size(campaign):
    for cell in campaign.plan.cells():
        job_for(cell.kind).check(campaign.datasets[cell.subject.fitted], cell.settings)
    return campaign.plan.size


def only(campaign, grid, **axes):
    narrowed = replace(campaign.plan.grids[grid], axes=axes)
    return replace(campaign, plan=replace(campaign.plan, grids=(narrowed,)))


def test_the_abc_study(tmp_path):
    subprocess.run([sys.executable, CAMPAIGNS / "make_abc_records.py", tmp_path, "--records=1"], check=True)
    campaign = ctsid.plan_campaign(CAMPAIGNS / "abc-paper.toml", data_folder=tmp_path)
    assert checked_size(campaign) == 10
    result = ctsid.campaign(only(campaign, 0, method=("dctm", "auto")), run=tmp_path / "run", workers=2)
    [warning] = result.warnings
    assert "runs away" in warning and [row.settings["method"] for row in result.rows] == ["auto", "dctm"] * 2
    assert result.rows[0].relative_error < 0.1
    assert str(ctsid.load(tmp_path / "run" / result.rows[0].cell).equations[0]) == result.rows[0].model


def test_the_bee_colony_study(shared_data, tmp_path):
    campaign = ctsid.plan_campaign(CAMPAIGNS / "bee-colony-paper.toml", data_folder=shared_data)
    assert checked_size(campaign) == 30
    result = ctsid.campaign(only(campaign, 1, criterion=("mdl",)), run=tmp_path, workers=0)
    assert result.rows[0].model.startswith("y[k] = ") and result.rows[0].rank == 1
