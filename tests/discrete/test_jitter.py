import numpy as np
import pytest

import ctsid
from ctsid.discrete.grid import on_grid
from ctsid.errors import InputError

TERMS = "y[k-1], u[k-1], y[k-2]*u[k-1]"


def jittered(seed, rows, step=0.1):
    return step * (np.arange(rows) + np.random.default_rng(seed).normal(0, 0.04, rows))


def timed(*times):
    return ctsid.read([{"t": time, "y": np.ones(len(time))} for time in times], time="t", output="y")


def test_a_loggers_jitter_changes_neither_the_model_nor_its_simulation(narmax, system, estimates):
    record = system.record(0, 300)
    even = narmax(record, dt=0.1, terms=TERMS)
    result = narmax(record | {"t": jittered(0, 300)}, time="t", terms=TERMS)
    assert estimates(result) == estimates(even)
    assert result.model.dt == pytest.approx(0.1, rel=1e-3)
    np.testing.assert_array_equal(result.simulate(record | {"t": jittered(1, 300)}), even.simulate(record))


@pytest.mark.parametrize("seed", range(5))
def test_jitter_is_even_in_long_records_with_summed_steps_and_beside_a_pause(seed):
    summed = np.cumsum(np.random.default_rng(seed).uniform(0.095, 0.105, 20_000))
    paused = np.delete(jittered(seed, 20_000), np.s_[70:73])
    for time in (summed, paused):
        grid = on_grid(timed(time), 0.1)
        assert grid.data.rows == 20_000


@pytest.mark.parametrize(
    ("times", "cause"),
    [
        ([jittered(0, 300), jittered(1, 300, step=0.115)], "uneven"),
        ([np.cumsum(np.repeat([1, 1.04], 100))], "uneven"),
        ([np.repeat(np.arange(50), 2)], "several rows at one time"),
        ([np.sort([*range(200), 80])], "several rows at one time"),
    ],
)
def test_other_rates_and_shared_times_are_not_jitter(times, cause):
    with pytest.raises(InputError, match=cause):
        on_grid(timed(*times))
