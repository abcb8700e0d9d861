"""The card's kernels in numba's simulator. `test_card.py` runs this file, in a process that has it on."""

import logging
import pickle
from dataclasses import fields

import numpy as np
import pytest
from scipy.integrate import solve_ivp
from scipy.signal import lfilter

import ctsid
from ctsid.data.records import Record
from ctsid.engine import card, devices
from ctsid.engine.devices import CardSimulator
from ctsid.engine.samples import Samples
from ctsid.engine.simulator import Solver
from ctsid.errors import InputError
from ctsid.model.wiring import Wiring
from tests.files.test_kernels import stated

TIME = 0.05 * np.arange(80)
SIGNAL = np.sin(2 * TIME) + 0.5
MEASURED = np.where(np.arange(len(TIME)) % 7 == 3, np.nan, 1 + 0.3 * np.cos(TIME))
THETAS = np.array([[2.0, 0.3, 0.12], [1.0, 0.5, 0.33]])


def on_card(run):
    return CardSimulator(**{each.name: getattr(run, each.name) for each in fields(run)})


def one_by_one(run, thetas):
    return np.vstack([np.hstack(run.sums(theta[None])) for theta in thetas])


@pytest.fixture
def launches(monkeypatch):
    """The number of particles in each run on the card."""
    counts, run = [], card.CardKernel.run

    def counted(self, thetas, *rest):
        counts.append(len(thetas))
        return run(self, thetas, *rest)

    monkeypatch.setattr(card.CardKernel, "run", counted)
    devices._warn_once.cache_clear()
    return counts


@pytest.fixture
def as_hardware(monkeypatch):
    """The batches and grids of a real card, but small."""
    monkeypatch.setattr(card, "is_simulated", lambda: False)
    monkeypatch.setattr(card, "why_unavailable", lambda: None)
    monkeypatch.setattr(card, "_LEAST_BLOCKS", 3)
    monkeypatch.setattr(card, "_THREADS", 4)
    monkeypatch.setattr(card, "_LANE_ROWS_PER_LAUNCH", 1)
    monkeypatch.setattr(devices, "LEAST_PARTICLES", 6)
    monkeypatch.setattr(devices, "_LEAST_PARTICLE_ROWS", 100)


@pytest.fixture
def faulty(monkeypatch):
    run = card.CardKernel.run
    monkeypatch.setattr(card.CardKernel, "run", lambda *arguments: run(*arguments) * 1.0001)


def test_a_pulse_in_the_time_is_followed(space):
    record = Record(TIME, np.empty((len(TIME), 0)), 1.0 * (TIME > 2)[:, None])
    pulse = space("500*(sign(u - a) - sign(u - a - 1e-3)) + b*exp(-((u - 2.02)/1e-3)^2)", "0")
    run = CardSimulator(pulse, Samples.of([record], [], Wiring((None,))), np.ones(1), np.ones(1))
    misfits = run.checked_sums(np.array([[2.01, 0, 0], [9.0, 1e3 / np.sqrt(np.pi), 0]])).misfits
    assert misfits[:, 0] == pytest.approx(0, abs=1e-4)


def test_a_misfit_is_that_of_an_independent_solver(space, simulator, method):
    duffing = space("v, -a*x - b*v - c*x^3", "1, 0")
    run = on_card(simulator(duffing, TIME, None, MEASURED, method=method, tolerance=1e-7))
    for (a, b, c), [misfit] in zip(THETAS, run.checked_sums(THETAS).misfits, strict=True):

        def rates(_, state, a=a, b=b, c=c):
            return state[1], -a * state[0] - b * state[1] - c * state[0] ** 3

        truth = solve_ivp(rates, TIME[[0, -1]], [1, 0], t_eval=TIME, rtol=1e-10, atol=1e-12).y[0]
        assert misfit == pytest.approx(np.nansum((MEASURED - truth) ** 2), rel=1e-5)


@pytest.mark.parametrize(
    ("drift", "model", "settings"),
    [
        ("v, u - a*sin(x) - b*tanh(v) + c*cos(x)*exp(-abs(v))*sqrt(1 + x^2)", {"logarithmic": True}, {}),
        ("v, u - a*x - b*v", {"delays": "c", "shape": "laplace", "colour": "b"}, {}),
        ("v, u - a*x - b*v", {"delays": "c", "shape": "uniform"}, {"holds": "impulse"}),
        ("v, u - a*x - b*sign(v)", {"limits": [(0, "0.9", None)]}, {"holds": "zero"}),
        ("v, u - a*x - b*v", {"diffusion": "0, c", "shape": "student", "freedom": "4"}, {"method": "stiff"}),
        ("v, u - a*x - b*max(v, c)", {"loads": [(1, "b, a")]}, {"precision": "float32"}),
    ],
)
def test_each_feature_gives_the_sums_of_the_processor(space, simulator, drift, model, settings):
    run = simulator(space(drift, "1, 0", noise="b", **model), TIME, SIGNAL, MEASURED, **settings)
    thetas = THETAS * [0.1, 1, 1] if "logarithmic" in model else THETAS
    expected, found = one_by_one(run, thetas), np.hstack(on_card(run).checked_sums(thetas))
    assert np.isfinite(expected).all()
    assert found == pytest.approx(expected, rel=1e-4 if "precision" in settings else 1e-10)


def test_each_record_has_its_own_parameters(space, simulator):
    run = simulator(space("u - a*x", "b", shared=1), TIME % 2, SIGNAL, MEASURED, cuts=[40])
    assert np.hstack(on_card(run).checked_sums(THETAS)) == pytest.approx(one_by_one(run, THETAS))


@pytest.mark.usefixtures("as_hardware")
class TestBatches:
    THETAS = np.array([[1.0, 0, 0], [2, 0, 0], [1e5, 0, 0], [0, 9, 0], [-0.9, 0, 0], [3, 0, 0]])
    """The third is stiff, the fourth diverges and the fifth is far off."""

    @pytest.fixture
    def run(self, space, simulator):
        return simulator(space("u - a*x + b*x^2", "1"), TIME, SIGNAL, MEASURED)

    def test_only_large_ones_go_to_the_card(self, run, launches):
        for count in (5, 6):
            on_card(run).sums(self.THETAS[:count])
        assert launches == [6]

    def test_stiffness_divergence_and_the_limit_mean_what_they_do_on_the_processor(self, run, launches):
        expected = one_by_one(run, self.THETAS)[:, 0]
        assert np.isnan(expected[3])
        assert expected[2] < 1000 < expected[4]
        expected[4] = np.inf
        found = on_card(run).sums(self.THETAS, 1000).misfits[:, 0]
        assert found == pytest.approx(expected, rel=1e-3, nan_ok=True)
        assert launches == [6]

    def test_a_card_that_disagrees_is_not_believed(self, run, launches, faulty, caplog):
        np.testing.assert_array_equal(on_card(run).sums(self.THETAS), run.sums(self.THETAS))
        assert "disagree" in caplog.text

    def test_a_worker_without_a_card_says_so(self, run, launches, monkeypatch, caplog):
        monkeypatch.setattr(card, "why_unavailable", lambda: "it has none")
        np.testing.assert_array_equal(on_card(run).sums(self.THETAS), run.sums(self.THETAS))
        assert "since it has none" in caplog.text
        assert not launches

    def test_a_used_simulator_travels_to_a_worker(self, run, launches):
        sums = (used := on_card(run)).sums(self.THETAS)
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(used)).sums(self.THETAS), sums)
        assert launches == [6, 6]


@pytest.fixture
def job():
    decay = 2 * np.exp(-TIME) + 0.01 * np.random.default_rng(0).standard_normal(len(TIME))
    model = {"parameters": {"k": 0.5}, "states": {"y": "-k*y"}}
    return {"data": {"y": decay}, "output": "y", "dt": 0.05, "model": model, "workers": 0}


def test_a_job_checks_its_own_kernel_and_gives_the_processors_posterior(job, launches, caplog):
    with caplog.at_level(logging.WARNING):
        results = [ctsid.identify(**job, particles=2048, device=device) for device in ("cuda", "cpu")]
    assert len(launches) > 1
    assert "disagree" not in caplog.text
    card_draws, draws = (result.to_xarray().theta.sel(parameter="k").values for result in results)
    assert card_draws.mean() == pytest.approx(draws.mean(), abs=0.2 * draws.std())
    assert card_draws.std() == pytest.approx(draws.std(), rel=0.15)


@pytest.mark.parametrize(("form", "bend"), [("linear", lambda u: u), ("blocks", np.tanh)])
def test_the_posterior_of_every_form_goes_to_the_card(launches, form, bend):
    rng = np.random.default_rng(0)
    u = np.repeat(rng.uniform(-3, 3, 25), 8)
    y = lfilter([0, 0.3], [1, -0.7], bend(u)) + 0.01 * rng.standard_normal(len(u))
    settings = {"form": form, "particles": 2048, "device": "cuda", "workers": 0}
    ctsid.identify({"u": u, "y": y}, input="u", output="y", dt=0.1, **settings)
    assert len(launches) > 1, "Only the trial kernel was launched."


def test_a_card_that_fails_its_trial_is_refused(job, faulty):
    with pytest.raises(InputError, match="disagrees with the CPU"):
        ctsid.identify(**job, device="cuda")


def test_a_bounce_a_switch_and_a_table_are_the_processors():
    model = {
        "parameters": {"e": 0.7},
        "tables": {"g": {"x": [0, 1, 2], "y": [8, 9, 11]}},
        "states": {
            "y": {"rate": "v", "initial": "2"},
            "v": {"rate": "-g(y) - where(v > 0, v, 0)", "initial": "0"},
        },
        "events": [{"when": "y < 0", "set": {"v": "-e*v"}}],
    }
    objective, fit = stated({"t": TIME[:40], "y": SIGNAL[:40]}, model, Solver(), ())
    run = objective.simulator(fit.free, fit.solver)
    sums = on_card(run).checked_sums(fit.theta[None])
    np.testing.assert_allclose(np.hstack(sums), one_by_one(run, fit.theta[None]), rtol=1e-7)
