"""The fit from many starts: its optimum, its count of agreement, and its checkpoints."""

import numpy as np
import pytest
from scipy.optimize import least_squares

import ctsid
from ctsid.analysis.starting import objective_of
from ctsid.engine.simulator import Solver
from ctsid.errors import InputError
from ctsid.inference.identifiability import freedom_of
from ctsid.inference.multistart import fitted_globally
from ctsid.inference.surface import Surface
from ctsid.model.knowledge import Knowledge
from ctsid.model.model_file import read_model
from ctsid.model.noise import Observation
from ctsid.model.physics import physical_family
from ctsid.numerics.priors import Prior
from ctsid.work import Work
from tests.files.helpers import estimates, fit

TIME = np.sort(np.random.default_rng(1).uniform(0, 4, 40))
WIDE = {"prior": "loguniform(1e-3, 30)"}
# In its frequency, the misfit of a ringing has an optimum beside every other cycle.
MODEL = {
    "start": 0,
    "complete": True,
    "parameters": {"w": WIDE, "c": WIDE, "gain": WIDE},
    "states": {
        "x": {"rate": "w*v - c*x", "initial": {"fixed": 1}},
        "v": {"rate": "-w*x - c*v", "initial": {"fixed": 0}},
    },
    "outputs": {"y": {"value": "gain*x", "noise": 0.05}},
}


def ringing(w, c, gain):
    return gain * np.exp(-c * TIME) * np.cos(w * TIME)


DATA = {"t": TIME, "y": ringing(9, 0.3, 2) + 0.05 * np.random.default_rng(2).standard_normal(len(TIME))}


def objective(model, *tables, output="y"):
    model = read_model(model)
    data = ctsid.read(list(tables), time="t", output=output, constants=model.columns)
    return objective_of(physical_family(Observation(data, 1.0, False), model, Knowledge(), ()), data.records)


def test_from_the_bounds_alone_it_finds_what_scipy_finds_from_the_truth(tmp_path):
    result = ctsid.load(fit(DATA, MODEL, run=tmp_path / "run").run)
    best = least_squares(lambda values: ringing(*values) - DATA["y"], [9, 0.3, 2]).x
    assert list(estimates(result).values()) == pytest.approx(best, rel=2e-3)
    assert result.global_fit.starts >= 256 and result.global_fit.reached >= 5
    assert "fits" in result.codes and not result.warnings
    assert result.summary()["global_fit"]["reached"] == result.global_fit.reached
    assert "starts reached the best" in str(result)


def test_too_few_agreeing_starts_are_a_warning():
    result = fit(DATA, MODEL, starts=2, particles=50)
    assert result.global_fit.starts == 2 and "local_optimum" in result.codes


def test_a_combination_is_named_only_if_the_priors_set_its_members():
    along, across = np.random.default_rng(0).uniform(-1, 1, (2, 1000))
    narrow = np.column_stack([0.02 * along, -0.02 * along + 0.001 * across])
    free, positive = [Prior(0.0, 1.0, "normal")] * 2, [Prior(0.0, 1.0, "normal", low=0.0)] * 2
    assert freedom_of(narrow, "ab", free) == ([], [], [])
    assert freedom_of(50 * narrow, "ab", free).combinations == ["a + b"]
    assert freedom_of(narrow + 0.0205, "ab", positive).members == ["a", "b"]


def test_the_curvature_couples_the_points_of_a_smooth_table():
    """The output is linear in the table, so only the prior's Hessian is needed, by central differences."""
    model = {
        "complete": True,
        "tables": {"f": {"x": [0, 1, 2, 3, 4], "y": [0, 1, 0, 1, 0], "fit": True}},
        "states": {"x": {"rate": "-x", "initial": {"fixed": 1}}},
        "start": 0,
        "outputs": {"y": {"value": "x + f(t)", "noise": 5}},
    }
    posed = objective(model, DATA)
    surface = Surface(posed, posed.family.having("free"))
    steps, point = 1e-3 * np.eye(len(surface.guess)), surface.guess
    corners = [point + a * steps[:, None] + b * steps for a in (1, -1) for b in (1, -1)]
    heights = np.tensordot([1, -1, -1, 1], [surface.heights(each, Solver()) for each in corners], 1)
    curvature = surface.quadratics(point[None], Solver()).curvatures[0]
    np.testing.assert_allclose(curvature, heights / 8e-6, rtol=1e-3, atol=1e-4)


def test_what_the_data_leave_open_is_judged_in_decades():
    rng, prior = np.random.default_rng(0), Prior.loguniform(1e-5, 1e5)
    draws = 10 ** np.column_stack([rng.normal(4, 0.2, 1000), rng.uniform(-5, 1.5, 1000)])
    assert freedom_of(draws, ["large", "open"], [prior, prior]).unknown == ["open"]


class Stored(Work):
    """It keeps its commits, and hands each start to a worker of its own."""

    def __init__(self):
        self.commits, self.maps = {}, 0

    def map(self, function, shared, items):
        self.maps += 1
        return super().map(function, shared, items)

    def load(self, name, kind):
        return self.commits.get(name)

    def commit(self, name, kind, value):
        return self.commits.setdefault(name, value)


def test_a_resumed_search_repeats_only_its_last_wave():
    own, work = objective(MODEL, DATA), Stored()
    free = own.family.having("free")
    first = fitted_globally(own, free, 140, (0, "starts"), work)
    del work.commits["starts-1"]
    maps, again = work.maps, fitted_globally(own, free, 140, (0, "starts"), work)
    assert work.maps == 1.5 * maps and again.agreement == first.agreement
    np.testing.assert_array_equal(again.fits[0].theta, first.fits[0].theta)


def test_parameters_that_share_a_lane_have_their_own_slopes():
    model = {
        "start": 0,
        "complete": True,
        "parameters": {"k": WIDE | {"by": "batch"}, "a": WIDE, "b": WIDE, "s": {"prior": "normal(1, 0.1)"}},
        "states": {"x": {"rate": "-k*x", "initial": {"fixed": 1}}},
        "outputs": {
            "y": {"value": "a*x", "noise": "s"},
            "z": {"value": "b*x", "noise": "s*x", "distribution": "lognormal"},
        },
    }
    tables = [DATA | {"z": np.exp(DATA["y"]), "batch": np.full(len(TIME), batch)} for batch in range(12)]
    own = objective(model, *tables, output=["y", "z"])
    surface, solver = Surface(own, own.family.having("free")), Solver(1e-8, methods=("stiff",))
    point = surface.guess + np.random.default_rng(0).normal(0, 0.3, 15)
    ends = [surface.heights((point + step * np.eye(15))[None], solver)[0] for step in (1e-4, -1e-4)]
    assert surface.vectors == 1
    slopes = surface.quadratics(point[None], solver).slopes[0]
    np.testing.assert_allclose(2 * slopes, (ends[0] - ends[1]) / 2e-4, rtol=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"model": MODEL, "starts": 0}, "starts must be from 1"), ({"starts": 9}, "model file")],
)
def test_bad_use_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        ctsid.identify(DATA, time="t", output="y", **options)


def test_a_fit_with_many_parameters_at_their_bounds_keeps_its_width():
    """Hardly a draw about such a fit is within the bounds, so a sampler's particles would share a few."""
    rng, count = np.random.default_rng(0), 45
    bounded = {"prior": "uniform(0, 1)", "guess": 0.5, "by": "batch"}
    model = {
        "start": 0,
        "complete": True,
        "parameters": {"level": bounded},
        "states": {"x": {"rate": "-x", "initial": {"fixed": 1}}},
        "outputs": {"y": {"value": "x + level", "noise": 0.05}},
    }
    levels = np.where(np.arange(count) < 12, 0.0, 0.5)
    tables = [
        {"t": TIME, "y": np.exp(-TIME) + level + rng.normal(0, 0.05, 40), "batch": np.full(40, batch)}
        for batch, level in enumerate(levels)
    ]
    result = fit(tables, model)
    table = result.to_frame()
    inner = table[np.isclose(table.estimate, 0.5, atol=0.1)]
    assert len(inner) == count - 12 and "unconverged" in result.codes
    np.testing.assert_allclose(inner.q95 - inner.q05, 2 * 1.645 * 0.05 / 40**0.5, rtol=0.15)
