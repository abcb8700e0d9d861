"""The options that prepare a table reach every way of starting a job, and a stored run remembers them."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import ctsid as library
from flows.parameters import Channels, arguments

READING = {"time": "t", "input": "u", "output": "y", "by": "line", "tags": "tag", "values": "value"}
FLAGS = [*(part for name, value in READING.items() for part in (f"--{name}", value)), "--unwrap", "y=360"]
TERMS = "y[k-1], u[k-1]"
STUDY = f"""
[data.plant]
path = "plant.csv"
{"".join(f'{name} = "{value}"{chr(10)}' for name, value in READING.items())}
unwrap = {{ y = 360 }}
validation.path = "new.csv"

[[jobs]]
kind = "narmax"
settings.terms = "{TERMS}"
"""


def save_log(path, names, seed):
    """A historian's log of shafts that obey y' = (2000 u - y) / 20. It returns their true angles."""
    rng, parts, angles = np.random.default_rng(seed), [], []
    for name in names:
        u = np.repeat(rng.uniform(0, 1, 12), rng.integers(25, 40, 12))[:300]
        angles.append(y := lfilter([0, 2000 * (1 - np.exp(-0.05))], [1, -np.exp(-0.05)], u) + 10)
        wide = pd.DataFrame(
            {"t": np.arange(300), "u": u + 10 / 2000, "y": (y + rng.normal(0, 0.1, 300)) % 360}
        )
        long = wide.melt("t", var_name="tag").assign(line=name)
        parts.append(long[long.value.diff() != 0])
    pd.concat(parts).sort_values("t", kind="stable").to_csv(path, index=False)
    return np.concatenate(angles)


@pytest.fixture
def angles(ctsid):
    save_log("plant.csv", ["A", "B"], 0)
    return save_log("new.csv", ["=C", "D"], 1)


def test_a_run_reads_new_data_as_it_read_its_own(ctsid, angles):
    ctsid("narmax", "plant.csv", *FLAGS, "--terms", TERMS, "--run", "fitted")
    table = pd.read_csv(io.StringIO(ctsid("simulate", "fitted", "new.csv").stdout))
    np.testing.assert_allclose(table.y, angles, atol=1)
    assert [*table.line[::300]] == ["'=C", "D"] and [*table.t[299:301]] == [299, 0]
    fits = json.loads(ctsid("simulate", "fitted", "new.csv", "--json").stdout)["fit"]
    assert [fit["experiment"] for fit in fits] == ["=C", "D"] and max(fit["rmse"] for fit in fits) < 0.3
    assert library.compare(["fitted"], "new.csv").entries[0].fits[0].rmse < 0.3
    refusal = ctsid("simulate", "fitted", "new.csv", "--out", "plant.csv", "--force", status=2)
    assert "holds the data behind this result" in refusal.stderr


def test_a_differential_equation_is_found_from_a_long_form(angles):
    options = arguments(Channels(**READING, unwrap={"y": 360}), {"order": 1, "terms": "y, u", "workers": 0})
    result = library.identify("plant.csv", **options)
    assert sorted(term.mean for term in result.equations[0].terms) == pytest.approx([-0.05, 100], rel=1e-3)
    np.testing.assert_allclose(np.concatenate(result.simulate("new.csv"))[:, 0], angles, atol=1)


def test_campaigns_and_refits_take_the_options(angles):
    Path("study.toml").write_text(STUDY)
    assert library.campaign("study.toml", run="study", workers=0).rows[0].rmse[0] < 0.3
    options = READING | {"unwrap": {"y": 360}, "terms": TERMS, "workers": 0}
    refit = library.refit(".", pattern="plant.csv", run="watch", kind="narmax", **options)
    np.testing.assert_allclose(np.concatenate(refit.current().simulate("new.csv"))[:, 0], angles, atol=1)


def test_json_training_data_is_not_replaced(ctsid, record):
    pd.read_csv("record.csv").to_json("log.json", orient="records")
    result = library.narmax("log.json", input="u", output="y", terms=TERMS, workers=0)
    with pytest.raises(library.InputError, match="holds the data"):
        result.export("json", "log.json", force=True)
