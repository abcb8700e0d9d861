"""A column gives each experiment a known parameter, in the fit and on new data."""

import numpy as np
import pandas as pd
import pytest

import ctsid
from ctsid.errors import InputError
from tests.files.helpers import estimates, fit, positive

HOURS = np.array([0.5, 1, 2, 3, 4, 6, 8, 10])
MODEL = {
    "start": 0,
    "parameters": positive(k=0.5, v=1) | {"dose": {"column": "Dose"}, "weight": {"column": "Wt"}},
    "states": {"body": {"rate": "-k*body", "initial": "dose"}},
    "outputs": {"y": "body/(v*weight)"},
}


def clean(dose, weight):
    return dose / (0.5 * weight) * np.exp(-0.3 * HOURS)


def subjects(*given):
    """As trials list them: the dose on a subject's first row, and the weight on every one."""
    rng = np.random.default_rng(len(given))
    return pd.concat(
        pd.DataFrame({"ID": name, "t": HOURS, "Wt": weight, "Dose": [dose, *[np.nan] * 7]}).assign(
            y=clean(dose, weight) + rng.normal(0, 0.02, 8)
        )
        for name, dose, weight in given
    )


TRIAL = subjects(("c", 100, 80), ("a", 300, 55), ("b", 200, 70))


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    return ctsid.load(fit(TRIAL, MODEL, by="ID", run=tmp_path_factory.mktemp("columns") / "run").run)


def test_each_subject_has_its_own_dose_and_weight(result):
    assert [estimates(result)[name] for name in "kv"] == pytest.approx([0.3, 0.5], rel=0.01)


@pytest.mark.parametrize("warmup", [0, 2])
def test_a_new_subject_is_simulated_with_its_own(result, warmup):
    new, truth = subjects(("z", 900, 40)), clean(900, 40)
    np.testing.assert_allclose(result.simulate(new, warmup)[:, 0], truth, rtol=0.03)
    bands = result.bands(new, warmup, 0.99)
    low, high = bands.credible_low[0][:, 0], bands.credible_high[0][:, 0]
    assert (low < truth).all() and (truth < high).all() and (high < 1.1 * low).all()


def test_a_column_that_is_absent_or_varies_is_refused(result):
    with pytest.raises(InputError, match="Unknown channel 'Wt'"):
        result.simulate(TRIAL.drop(columns="Wt"))
    with pytest.raises(InputError, match=r"'Dose', which gives dose, holds both 100 and 200.*--by"):
        fit(TRIAL, MODEL)
    bare = ctsid.read(TRIAL, time="t", output="y", by="ID")
    for use in (result.simulate, lambda data: ctsid.identify(data, model=MODEL, workers=0)):
        with pytest.raises(InputError, match="without the column that gives dose"):
            use(bare)
    with pytest.raises(InputError, match="takes no other key"):
        fit(TRIAL, MODEL | {"parameters": {"dose": {"column": "Dose", "guess": 1}}})


def test_a_code_for_a_missing_value_is_no_weight():
    options = {"time": "t", "output": "y", "by": "ID", "constants": {"weight": "Wt"}}
    coded = TRIAL.replace({"Wt": {55: -999}})
    with pytest.raises(InputError, match=r"ID a: The column 'Wt'.* holds -999, which looks like a code"):
        ctsid.read(coded, **options)
    with pytest.raises(InputError, match=r"ID a: The column 'Wt'.* is empty"):
        ctsid.read(coded, missing=-999, **options)
    assert ctsid.read(coded, missing="none", **options).records[1].constant("weight") == -999
