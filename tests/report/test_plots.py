"""The plots draw the result's own numbers, on any axes."""

import io

import numpy as np
import pytest
from matplotlib.figure import Figure
from msgspec.structs import replace

import ctsid
from ctsid.data.records import Record
from ctsid.pipelines.demo import paper_record
from ctsid.report import plots


@pytest.fixture
def ax():
    return Figure().subplots()


def curve(ax, name):
    [line] = [line for line in ax.lines if line.get_label() == name]
    return line.get_ydata()


def test_fit_draws_new_data_as_simulate_gives_it(ax, ode):
    data = paper_record(4)
    plots.fit(ax, ode, data, output="y")
    assert np.array_equal(curve(ax, "free run"), ode.simulate(data)[:, 0])
    assert np.array_equal(curve(ax, "measured"), data.records[0].outputs[:, 0])
    assert [band.get_label() for band in ax.collections] == ["90% credible", "90% predictive"]


def test_residuals_are_those_of_the_fit(ax, ode, growth):
    plots.residuals(ax, ode)
    assert np.std(ax.lines[-1].get_ydata()) == pytest.approx(ode.noise[0].deviation, rel=0.01)
    plots.residuals(ax, growth)
    assert np.std(ax.lines[-1].get_ydata()) == pytest.approx(growth.noise[0].deviation, rel=0.05)
    assert ax.get_ylabel() == "residual of log N"


def test_one_step_draws_the_chosen_rows(ax, narmax):
    plots.one_step(ax, narmax, rows=slice(500, None))
    assert np.array_equal(curve(ax, "one step ahead"), narmax.predict()[500:, 0])


def test_a_long_signal_keeps_its_spike(ax, ode):
    values = np.zeros((1_000_000, 1))
    values[123_457] = 9.0
    plots.channel(ax, replace(ode.data, records=(Record(np.arange(1e6), values, values),)), "u")
    [outline] = ax.collections[0].get_paths()
    assert len(outline) < 1500 and outline.vertices[:, 1].max() == 9.0


def test_generations_show_a_density_around_the_estimate(ax, ode):
    plots.generations(ax, ode, "y*u", truth=10.0)
    [posterior] = [area for area in ax.collections if area.get_label() == "posterior"]
    values, heights = posterior.get_paths()[0].vertices.T
    [term] = [term for term in ode.equations[0].terms if term.name == "y*u"]
    assert abs(np.trapezoid(heights, values)) == pytest.approx(1, abs=0.05)
    assert term.q05 < values[heights.argmax()] < term.q95


def test_consistency_counts_the_hits(ax, sweep):
    hits = np.arange(sweep.fitness.size) % 3 == 0
    best = np.repeat([case.best.found.fitness for case in sweep.cases], len(sweep.searches))
    plots.consistency(ax, replace(sweep, runs=replace(sweep.runs, fitness=best * np.where(hits, 1, 1.05))), 1)
    assert [bar.get_height() for bar in ax.containers[0]] == pytest.approx([100 / 3, 0, 0, 200 / 3, 0])


def test_convergence_ends_where_each_run_did(ax, sweep):
    plots.convergence(ax, sweep, 0)
    ends = [segment[-1, 1] for lines in ax.collections for segment in lines.get_segments()]
    assert ends == pytest.approx(100 * (sweep.fitness[0] / sweep.cases[0].best.found.fitness - 1), abs=1e-6)


def test_bode_plot_and_poles(awkward_ode):
    linear, (gain, phase, poles) = awkward_ode.linearise(), Figure().subplots(3)
    plots.gain(gain, linear, input="=1+1")
    plots.phase(phase, linear, input="=1+1")
    plots.poles(poles, linear)
    frequencies = gain.lines[0].get_xdata()
    drawn = 10 ** (gain.lines[0].get_ydata() / 20) * np.exp(1j * np.radians(phase.lines[0].get_ydata()))
    assert drawn == pytest.approx(linear.response(frequencies)[:, 0, 0])
    assert np.all(np.diff(phase.lines[0].get_ydata()) < 0)
    assert np.array_equal(poles.lines[-1].get_xdata(), linear.poles.real)


@pytest.mark.parametrize("name", [r"$\frac$", "_hidden"])
def test_a_name_is_neither_mathematics_nor_hidden(ax, ode, name):
    plots.comparison(ax, ctsid.compare({name: ode}, paper_record(4)))
    plots.channel(ax, replace(ode.data, input_names=(name,)))
    ax.figure.savefig(io.BytesIO(), format="png")
    assert ax.get_ylabel().replace(r"\$", "$") == name


@pytest.mark.parametrize(
    ("plot", "options", "cause"),
    [
        (plots.fit, {"output": "z"}, "Unknown output"),
        (plots.fit, {"record": 1}, "no record number 1"),
        (plots.quantile_tests, {}, "has no quantile tests"),
        (plots.quantile_test, {}, "has no population"),
        (plots.one_step, {}, "for NARMAX"),
    ],
)
def test_refusals(ax, growth, plot, options, cause):
    with pytest.raises(ctsid.InputError, match=cause):
        plot(ax, growth, **options)


def test_rows_of_terms_use_the_equations_symbol_for_a_long_name(ax, ode):
    name = "Tip position (mm)"
    chances = {f"{name}*u": 1.0, f"{name}'*u": 0.5}
    renamed = replace(
        ode,
        document=replace(ode.document, outputs=(replace(ode.document.outputs[0], name=name),)),
        selection=replace(ode.selection, inclusion=chances),
    )
    plots.inclusion(ax, renamed)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["y*u", "y'*u"]
