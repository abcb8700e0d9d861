"""Verdicts on a model's own dynamics, for plants whose stability is known in closed form."""

from dataclasses import replace

import numpy as np
import pytest

from ctsid.engine.simulator import Solver
from ctsid.inference.dynamics import can_run_away, is_too_fast, is_unstable
from tests.files.test_kernels import stated

TIME = 0.05 * np.arange(600)


def posed(rate, *tables, **model):
    model |= {"inputs": {"u": {"hold": "zero"}}, "states": {"y": {"rate": rate, "initial": {"fixed": 0}}}}
    return stated(list(tables), model, Solver())


def table(u, time=TIME):
    return {"t": time, "u": u + 0 * time, "y": np.sin(time)}


@pytest.mark.parametrize(
    ("rate", "runs_away"),
    [
        ("u - 2*y + 3*sin(5*exp(t/10))", False),
        ("u - (2 - 0.02*t)*y", False),
        ("u - (2 - 0.2*t)*y", True),
        ("u - (1 + 3*cos(3*t))*y", False),
    ],
)
def test_a_probe_keeps_to_the_times_of_the_record(rate, runs_away):
    assert can_run_away(*posed(rate, table(np.sin(TIME)))) == runs_away


def test_a_probe_is_not_refused_for_an_oscillation_that_the_record_allowed():
    """The record averages 42 cycles between samples, and a probe's even steps have 70."""
    time = np.cumsum(np.tile([0.2, 1.0], 10)) - 0.2
    assert not can_run_away(*posed("u - y + sin(440*t)", table(np.sin(time), time)))


@pytest.mark.parametrize("order", [1, -1])
def test_the_order_of_the_records_decides_nothing(order):
    tables = [table(1.0, TIME[:100]), table(-1.0)][::order]
    assert is_unstable(*posed("-u*y", *tables))
    assert not is_too_fast(*posed("-(100 + 99*u)*y", *tables))


def test_an_instability_counts_late_in_a_record():
    time = 0.05 * np.arange(9000)
    assert is_unstable(*posed("-u*y", table(np.where(time < 205, 1.0, -0.1), time)))
    assert not is_unstable(*posed("-u*y", table(np.where(time < 205, 1.0, 0.1), time)))


def test_each_record_has_its_own_parameters():
    parameters = {"k": {"fixed": [1, -1]}}
    assert is_unstable(*posed("u - k*y", table(0.0), table(np.sin(TIME)), parameters=parameters))


def test_a_record_may_have_one_row():
    objective, fit = posed("-u*y", table(1.0, TIME[:100]), table(-1.0))
    samples = objective.samples._between(np.array([99, 100, 700]))
    assert is_unstable(replace(objective, samples=samples), fit)
