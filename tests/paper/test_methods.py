"""The paper's three methods, from data to result."""

import json
import math

import numpy as np
import pytest
from click.testing import CliRunner
from scipy.optimize import least_squares
from scipy.signal import lfilter, lsim

import ctsid
from ctsid.cli import main
from ctsid.data.records import Dataset, Record
from ctsid.errors import InputError
from ctsid.pipelines import identify as job
from ctsid.pipelines.demo import PAPER_TERMS, paper_record
from ctsid.work import Stages, Work

TRUE_TERMS = ", ".join(PAPER_TERMS)
OSCILLATOR = {"y": -4.0, "y'": -0.8, "u": 3.0}


def oscillator(seed=0, rows=400, start=(0.0, 0.0), dt=0.05, noise=0.02):
    rng, time = np.random.default_rng(seed), dt * np.arange(rows)
    u = np.sin(np.outer(time, rng.uniform(0.3, 5, 12)) + rng.uniform(0, 7, 12)).sum(axis=1) / 3
    y = lsim(([[0, 1], [-4, -0.8]], [[0], [3]], [[1, 0]], [[0]]), u, time, X0=start)[1]
    return {"t": time, "u": u, "y": y + noise * rng.standard_normal(rows)}


def identified(data, method="two-stage", **settings):
    channels = {"time": "t", "input": "u", "output": "y", "workers": 0, "order": 2}
    return ctsid.identify(data, method=method, **(channels | settings))


def estimates(result, equation=0):
    return {term.name: term.estimate for term in result.equations[equation].terms}


@pytest.mark.parametrize("distance", ["l2", "l1", "linf"])
def test_given_terms_are_estimated_and_none_is_pruned(distance):
    result = identified(oscillator(start=(1.0, -2.0)), terms="y, y', u, 1", distance=distance)
    assert estimates(result) == pytest.approx(OSCILLATOR | {"1": 0}, abs=0.08)
    assert [state.estimate for state in result.initial_states] == pytest.approx([1, -2], abs=0.15)
    assert result.posterior.converged and not result.selection.superset
    assert not result.offsets and not result.delays and not result.noise[0].autoregression


def test_nine_in_ten_intervals_on_the_papers_system_hold_the_truth():
    """One record's terms miss together. So the share's deviation is 0.02, and three of those are allowed."""
    results = [identified(paper_record(seed, 20), terms=TRUE_TERMS) for seed in range(100)]
    terms = [term for result in results for term in result.equations[0].terms]
    assert 0.84 < np.mean([term.q05 < PAPER_TERMS[term.name] < term.q95 for term in terms]) < 0.96
    assert 0 < results[0].diverged < results[0].simulations
    assert results[0].codes[2:] == ("runs_away",)


def widths_over_least_squares(data, **settings):
    """Each term's 90% interval, over that of a SciPy fit which takes the errors for white."""

    def errors(p):
        system = [[0, 1], p[:2]], [[0], [p[2]]], [[1, 0]], [[0]]
        return lsim(system, data["u"], data["t"], X0=p[3:])[1] - data["y"]

    fit = least_squares(errors, [*OSCILLATOR.values(), 0, 0])
    deviations = np.sqrt(np.mean(fit.fun**2) * np.linalg.inv(fit.jac.T @ fit.jac).diagonal())
    terms = identified(data, terms="y, y', u", **settings).equations[0].terms
    return [term.q95 - term.q05 for term in terms] / (2 * 1.645 * deviations[:3])


@pytest.mark.parametrize("rows", [400, 3000])
def test_the_intervals_are_as_wide_as_the_noise_asks(rows):
    assert widths_over_least_squares(oscillator(rows=rows)) == pytest.approx(1, abs=0.25)


def test_absolute_errors_give_somewhat_wider_intervals():
    assert widths_over_least_squares(oscillator(), distance="l1") == pytest.approx(1.3, abs=0.3)


def test_coloured_noise_widens_the_intervals():
    data = oscillator(rows=1000, noise=0)
    data["y"] += lfilter([0.01], [1, -0.9], np.random.default_rng(0).standard_normal(1000))
    # The noise's power within the input's band is 6 to 19 times its mean.
    assert widths_over_least_squares(data) == pytest.approx(3.4, abs=1)


def test_one_stage_keeps_the_terms_that_the_output_needs():
    errors = []
    for seed in range(3):
        data, truth = paper_record(seed, 20), paper_record(seed, math.inf).records[0].outputs
        errors.append(np.std(identified(data, "one-stage").model.simulate(data, 0)[0] - truth) / truth.std())
    assert np.median(errors) < 0.12


@pytest.mark.parametrize("method", ["dctm", "one-stage", "two-stage"])
def test_each_method_finds_a_clear_structure(method):
    result = identified(oscillator(), method, degree=1, forbid="u'")
    assert estimates(result) == pytest.approx(OSCILLATOR, rel=0.05)
    assert (result.posterior is None) == (method == "dctm")
    json.dumps(result.summary(), allow_nan=False)


def test_as_printed_a_small_variance_limit_leaves_every_term_to_the_search_in_cha_srihari_order():
    result = identified(oscillator(), degree=1, variance_limit=1e-12, schedule="paper")
    selection = result.selection
    assert {test.pool for test in selection.superset} == {2}
    assert selection.superset_draws.shape == (200, len(selection.superset))
    queue = [test.name for test in sorted(selection.superset, key=lambda test: -test.cha_srihari)]
    assert [set(step.terms) for step in selection.path] == [
        set(queue[:n]) for n in range(len(selection.path))
    ]
    assert set(estimates(result)) == set(min(selection.path, key=lambda step: step.bic).terms)


@pytest.mark.parametrize("method", ["dctm", "two-stage"])
def test_the_order_is_chosen(method):
    result = identified(oscillator(), method, order=(1, 2), degree=1)
    assert result.order_probabilities["2"] > 0.99 and result.equations[0].lhs == "y''"


def test_a_prior_that_excludes_the_truth_is_widened_or_as_printed_reported():
    # The regression knows of no dead time, so on a late input it underrates the gain.
    data = oscillator(rows=600)
    data = {"t": data["t"][12:], "u": data["u"][12:], "y": data["y"][:-12]}
    settings = {"terms": "y, y', u", "fix": {"delay(u)": 0.6}}
    cramped = identified(data, **settings, schedule="paper")
    assert any("piles up" in warning for warning in cramped.warnings)
    assert estimates(cramped) != pytest.approx(OSCILLATOR, rel=0.05)
    widened = identified(data, **settings)
    assert not widened.warnings and estimates(widened) == pytest.approx(OSCILLATOR, rel=0.05)
    assert all(term.q05 < OSCILLATOR[term.name] < term.q95 for term in widened.equations[0].terms)


def test_the_users_bound_is_never_widened():
    result = identified(oscillator(), terms="y, y', u", bound={"u": (0.0, 2.5)})
    [gain] = [term for term in result.equations[0].terms if term.name == "u"]
    assert 2.4 < gain.estimate <= 2.5 and gain.q95 <= 2.5


def test_two_stage_finds_the_papers_structure_and_as_printed_does_not():
    data = paper_record(1, 20)
    result = identified(data)
    assert estimates(result) == pytest.approx(PAPER_TERMS, rel=0.3) and result.codes[2:] == ("runs_away",)
    assert np.all(np.diff([step.bic for step in result.selection.path]) < 0)
    assert set(estimates(identified(data, schedule="paper"))) != set(PAPER_TERMS)


def test_one_stage_says_when_its_superset_is_not_mixed():
    assert "unconverged" not in identified(oscillator(), "one-stage", degree=1).codes
    hurried = identified(oscillator(), "one-stage", degree=1, generations=2)
    assert any("superset" in warning and "mixing" in warning for warning in hurried.warnings)


def test_a_model_with_nothing_left_to_estimate():
    fixed = OSCILLATOR | {"initial(y)": 0.0, "initial(y')": 0.0}
    assert estimates(identified(oscillator(), terms="y, y', u", fix=fixed)) == OSCILLATOR


def test_a_coarse_sample_time_costs_no_accuracy():
    time = 0.6 * np.arange(150)
    u = np.repeat(np.random.default_rng(0).normal(size=30), 5)
    y = lsim(([3], [1, 0.8, 4]), u, time, interp=False)[1] + 1e-3 * np.random.default_rng(1).normal(size=150)
    result = identified({"t": time, "u": u, "y": y}, terms="y, y', u", hold="zero")
    assert estimates(result) == pytest.approx(OSCILLATOR, rel=0.003)


def test_several_records_outputs_gaps_and_knowledge():
    records = []
    for seed in range(2):
        own = oscillator(seed, start=(seed, 0))
        slow = lsim(([2000], [1, 3, 2]), own["u"], own["t"])[1] + 10 * np.random.default_rng(9).normal(
            size=400
        )
        outputs = np.column_stack([own["y"] + 0.5, slow])
        outputs[100:120, seed] = np.nan
        records.append(Record(own["t"], own["u"][:, None], outputs))
    result = identified(
        Dataset(tuple(records), ("u",), ("y", "z"), "t", 0.05),
        output=("y", "z"),
        terms=("y: y, y', u", "z: z, z', u"),
        require="offset(y)",
        fix={"z: z'": -3},
    )
    assert estimates(result) == pytest.approx(OSCILLATOR, rel=0.05)
    assert estimates(result, 1) == pytest.approx({"z": -2, "z'": -3, "u": 2000}, rel=0.05)
    assert result.offsets[0].estimate == pytest.approx(0.5, abs=0.03)


def test_long_data_is_searched_on_its_start_and_estimated_on_all_rows():
    result = identified(oscillator(rows=13_000), terms="y, y', u", particles=50)
    assert estimates(result) == pytest.approx(OSCILLATOR, rel=0.02)
    assert result.posterior.generations[-1].threshold == pytest.approx(13_000 * 0.02**2, rel=0.05)


def test_noise_free_data_ends_by_itself():
    result = identified(paper_record(0, math.inf), terms=TRUE_TERMS)
    assert estimates(result) == pytest.approx(PAPER_TERMS, rel=1e-3)
    assert result.posterior.converged and result.codes[2:] == ("runs_away",)


def test_a_prior_in_which_everything_diverges_is_explained():
    with pytest.raises(ctsid.errors.CtsidError, match="diverge"):
        identified(oscillator(), terms="y^3, u", bound={"y^3": (1e3, 2e3)}, particles=20)


def test_workers_and_storage_change_nothing(tmp_path):
    settings = {"degree": 1, "order": (1, 2), "particles": 50, "generations": 8}
    alone = identified(oscillator(), **settings).summary()
    shared = identified(oscillator(), **settings, workers=2, run=tmp_path / "run").summary()
    assert shared | {"run": None} == alone
    assert identified(oscillator(), **settings, seed=1).summary() != alone


class Interrupted(Work, Stages):
    """Keeps generations but no finished stage, and dies at every `lifetime`-th new commit."""

    def __init__(self, lifetime):
        self.lifetime, self.store, self.names = lifetime, {}, []

    def run(self, name, kind, stage):
        return self.step(name, stage)

    def step(self, name, action):
        self.names.append(name)
        return action(self)

    def load(self, name, kind):
        return self.store.get(name)

    def commit(self, name, kind, value):
        assert name not in self.store
        self.store[name] = value
        if len(self.store) % self.lifetime == 0:
            raise KeyboardInterrupt
        return value


def test_an_interrupted_run_goes_on_from_its_last_generation():
    data = ctsid.read(oscillator(), time="t", input="u", output="y")
    settings = job.Settings(method="two-stage", order=(1, 2), degree=1, particles=50, generations=8)
    stages, deaths = Interrupted(7), 0
    while True:
        try:
            resumed = job.run(stages, data, settings)
            break
        except KeyboardInterrupt:
            deaths += 1
    assert any("mixing" in name for name in stages.store)
    assert deaths >= 4 and resumed.summary() == job.run(Stages(), data, settings).summary()
    assert stages.names[-5:] == [
        *("prior estimation", "ABC-SMC on the superset", "pooling", "BIC search", "order selection")
    ]


@pytest.mark.parametrize(
    ("method", "settings", "cause"),
    [
        ("auto", {"schedule": "paper"}, "schedule"),
        ("auto", {"distance": "l1"}, "distance"),
        ("one-stage", {"variance_limit": 2.0}, "variance limit"),
        ("two-stage", {"variance_limit": 0.0}, "positive"),
        ("two-stage", {"noise": "laplace"}, "distance"),
        ("two-stage", {"prior": {"y": "normal(0, 1)"}}, "uniform"),
        ("two-stage", {"particles": 50_000}, "10,000"),
        ("dctm", {"particles": 50}, "particles"),
    ],
)
def test_a_setting_that_the_method_cannot_honour_is_refused(method, settings, cause):
    with pytest.raises(InputError, match=cause):
        identified(oscillator(), method, **settings)


def test_the_command_line_takes_the_papers_options(tmp_path):
    np.savetxt(tmp_path / "rig.csv", np.column_stack([*oscillator().values()]), delimiter=",")
    options = "--names t,u,y --time t --input u --output y --order 2 --degree 1 --workers 0 --json"
    paper = "--method two-stage --schedule paper --distance l1 --variance-limit 0.5 --generations 4"
    arguments = ["identify", str(tmp_path / "rig.csv"), "--run", str(tmp_path / "run")]
    done = CliRunner().invoke(main, [*arguments, *options.split(), *paper.split()], catch_exceptions=False)
    sampler = json.loads(done.stdout)["sampler"]
    assert sampler["generations"] == 5 and "pilot" in sampler["stop_reason"]


def test_the_silverbox_is_within_a_millivolt(shared_data):
    path = shared_data / "silverbox" / "SNLS80mV.mat"
    channels = {"input": "V1", "output": "V2", "dt": 1 / 610.35}
    settings = {"method": "two-stage", "order": 2, "terms": "1, V2, V2', V2^3, V1", "workers": 0}
    # The first training rows keep this quick; the benchmark takes them all.
    result = ctsid.identify(path, rows="40650:44650", **channels, **settings)
    test = ctsid.read(path, rows="105712:127400", **channels)
    errors = result.model.simulate(test, 50)[0] - test.records[0].outputs
    assert np.sqrt(np.mean(errors[50:] ** 2)) < 1e-3
