import json

import pytest
from msgspec.structs import replace

import ctsid
from ctsid.errors import InputError
from ctsid.pipelines import refit as refitting
from ctsid.pipelines.drift import drift_between
from ctsid.expr.equations import Equation, Estimate
from tests.runtime import toy
from tests.runtime.toy import write_record


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "incoming").mkdir()
    return tmp_path / "incoming"


@pytest.fixture
def refit(folder, tmp_path):
    defaults = {"run": tmp_path / "refit", "kind": "toy", "input": "u", "output": "y", "workers": 0}
    return lambda **options: ctsid.refit(folder, **defaults | options)


def test_only_new_data_is_fitted_and_drift_is_reported(refit, folder, tmp_path):
    assert str(refit()) == "No data yet."
    write_record(folder / "monday.csv", gain=2)
    first = refit()
    assert first.refitted and first.drift is None
    write_record(folder / "tuesday.csv", gain=2.01, seed=1)
    assert refit().drift.moved == ()
    write_record(folder / "wednesday.csv", gain=3, seed=2)
    last = refit()
    assert last.files == ("wednesday.csv",) and ctsid.load(last.run).model.gain == pytest.approx(3, abs=0.01)
    assert [change.term for change in last.drift.moved] == ["u"] and "outside its earlier" in str(last)
    assert last.drift.old_model_on_new_data[0].rmse > 0.5 > 0.02 > last.drift.old_model_on_old_data[0].rmse
    assert json.dumps(ctsid.load(tmp_path / "refit").summary()) == json.dumps(last.summary())


def test_unchanged_data_is_skipped_even_if_saved_again(refit, folder, monkeypatch):
    write_record(folder / "a.csv")
    first = refit()
    (folder / "a.csv").write_text((folder / "a.csv").read_text().replace("\n", "\r\n"))
    (folder / ".a.csv.swp").write_text("an editor's")
    assert (refit().refitted, refit().run) == (False, first.run)
    monkeypatch.setattr(refitting, "read", pytest.fail)
    assert not refit().refitted


def test_other_settings_or_a_changed_file_refit(refit, folder):
    write_record(folder / "a.csv")
    refit()
    assert refit(seed=1).files == ("a.csv",) and not refit(seed=1).refitted
    write_record(folder / "a.csv", rows=60)
    assert refit(seed=1).refitted


def test_all_files_follows_additions_and_removals(refit, folder):
    (folder / "notes.txt").write_text("not data")
    for name in "ab":
        write_record(folder / f"{name}.csv")
        fitted = refit(all_files=True, pattern="*.csv")
    assert fitted.files == ("a.csv", "b.csv") and not refit(all_files=True, pattern="*.csv").refitted
    (folder / "a.csv").unlink()
    assert refit(all_files=True, pattern="*.csv").files == ("b.csv",)


def test_data_whose_fit_failed_is_still_new(refit, folder, tmp_path):
    write_record(folder / "a.csv")
    with pytest.raises(RuntimeError):
        refit(method="crash once", scratch=tmp_path)
    assert refit(method="crash once", scratch=tmp_path).refitted


def test_a_missing_folder_is_refused(tmp_path):
    with pytest.raises(InputError, match="no folder"):
        ctsid.refit(tmp_path / "absent", run=tmp_path / "run", kind="toy", output="y")
    assert not (tmp_path / "run").exists()


def test_terms_gained_and_lost_and_withheld_intervals(start):
    def with_terms(*terms):
        return replace(start(), equations=(Equation("y", terms),))

    old = with_terms(Estimate("u", 1, None, None), Estimate("u^2", 1, 0, 2))
    new = with_terms(Estimate("u", 9, 8, 10), Estimate("u^3", 1, 0, 2))
    drift = drift_between(old, toy.dataset(), new, toy.dataset())
    assert [str(each) for each in (*drift.gained, *drift.lost, *drift.moved)] == [
        "gained u^3 in y",
        "lost u^2 in y",
    ]
