"""FMPy validates and runs the FMU of every form of model, and it is set against `simulate`."""

import json

import fmpy
import numpy as np
import pytest
from click.testing import CliRunner
from fmpy.fmi1 import FMICallException
from fmpy.validation import validate_fmu
from msgspec.structs import replace
from scipy.signal import lsim

import ctsid
from ctsid.cli import main
from ctsid.errors import CtsidError
from tests.report.test_code import some_rows
from tests.report.test_parameters import CHANGES, changed

pytestmark = pytest.mark.filterwarnings("ignore:The warm-up is shorter")


@pytest.fixture(autouse=True)
def compiler(program, monkeypatch):
    monkeypatch.setenv("CC", program("gcc"))


def stepped(system, form, through=lambda u: u):
    rng, time = np.random.default_rng(0), 0.25 * np.arange(300)
    u = np.repeat(rng.uniform(-2, 2, 30), 10)
    data = {"u": u, "y": lsim(system, through(u), time, interp=False)[1] + 0.01 * rng.normal(size=300)}
    result = ctsid.identify(data, input="u", output="y", dt=0.25, form=form, particles=64, workers=0)
    assert result.form == form
    return result


@pytest.fixture(scope="module")
def linear():
    """With a direct gain."""
    return stepped(([1, 3], [2, 1]), "linear")


@pytest.fixture(scope="module")
def blocks():
    return stepped(([2], [1.5, 1]), "blocks", lambda u: np.clip(u, -1, 1))


def exported(result, folder, **options):
    result.export("fmu", path := str(folder / "plant.fmu"), **options)
    assert validate_fmu(path) == []
    return path


def simulated(path, data, **options):
    """At the rows of `data`, whose channels the FMU must have under their own names."""
    [record], names = data.records, [name.replace("\n", "\\n") for name in data.input_names]
    table = np.rec.fromarrays([record.time, *record.inputs.T], names=["time", *names])
    usual = {
        "start_time": record.time[0],
        "stop_time": record.time[-1],
        "output_interval": np.diff(record.time).min(),
    }
    run = fmpy.simulate_fmu(path, input=table, **usual | options)
    return np.column_stack([np.interp(record.time, run["time"], run[name]) for name in data.output_names])


def error(path, result, data, **options):
    """The largest difference, as a share of each output's deviation."""
    expected = result.simulate(data, 0)
    return np.max(np.abs(simulated(path, data, **options) - expected) / expected.std(axis=0))


@pytest.mark.parametrize(
    ("name", "tolerance"),
    [
        ("ode", 1e-3),
        ("awkward_ode", 1e-3),
        ("growth", 1e-4),
        ("linear", 1e-6),
        ("blocks", 1e-6),
        ("stiff_motor", 1e-6),
        ("awkward_narmax", 1e-9),
    ],
)
def test_every_form_follows_simulate(name, tolerance, request, tmp_path):
    result = request.getfixturevalue(name)
    data, interval = some_rows(result.data, slice(300)), result.data.dt or 0.01
    assert error(exported(result, tmp_path), result, data, output_interval=interval) < tolerance


@pytest.mark.parametrize(("name", "tolerance"), [("tanks", 1e-3), ("servo", 5e-3), ("narmax", 1e-9)])
def test_start_values_and_any_output_interval(name, tolerance, request, tmp_path):
    """The tank has a limit. The servo has friction and a dead time, and reads its input's derivatives."""
    result = request.getfixturevalue(name)
    path, data, other = exported(result, tmp_path), some_rows(result.data), changed(result, CHANGES[name])
    types = ["ModelExchange", *["CoSimulation"] * (name != "servo")]
    assert (fmpy.read_model_description(path).coSimulation is None) == (name == "servo")
    for fmi_type in types:
        assert error(path, result, data, fmi_type=fmi_type) < tolerance
        options = {"start_values": CHANGES[name], "output_interval": result.data.dt / 4}
        assert error(path, other, data, fmi_type=fmi_type, **options) < tolerance
    # An importer that strides on is stopped at each sample.
    assert error(path, result, data, fmi_type="ModelExchange", output_interval=7 * result.data.dt) < 5e-3
    assert error(path, other, data) > 0.1


def test_co_simulation_on_request_is_exact_once_the_inputs_are_set(linear, tmp_path):
    path, [record] = exported(linear, tmp_path, fmi_type="co-simulation"), linear.data.records
    description, outputs = fmpy.read_model_description(path), []
    unit = fmpy.instantiate_fmu(fmpy.extract(path, tmp_path / "unpacked"), description)
    unit.setupExperiment()
    unit.enterInitializationMode()
    unit.exitInitializationMode()
    for time, inputs in zip(record.time, record.inputs, strict=True):
        unit.setReal([0], inputs)
        outputs.append(unit.getReal([1]))
        unit.doStep(time, 0.25)
    unit.freeInstance()
    assert np.array(outputs) == pytest.approx(linear.simulate(linear.data, 0), abs=1e-6)
    # FMPy reads them before it sets the inputs, which is why this is not the default.
    assert error(path, linear, linear.data) > 0.1


@pytest.mark.parametrize("name", ["linear", "narmax"])
def test_model_exchange_may_look_back_into_the_last_step(name, request, tmp_path):
    result = request.getfixturevalue(name)
    path, dt = exported(result, tmp_path), result.data.dt
    description = fmpy.read_model_description(path)
    unit = fmpy.instantiate_fmu(fmpy.extract(path, tmp_path / "unpacked"), description, "ModelExchange")
    unit.setupExperiment()
    unit.enterContinuousTimeMode()

    def output(time):
        unit.setTime(time)
        return unit.getReal([1])

    for row in range(1, 6):
        before = output((row - 0.5) * dt)
        unit.setTime(row * dt)
        unit.setReal([0], [row])
        unit.completedIntegratorStep()
        assert output(row * dt) != before == output((row - 0.5) * dt)
    unit.freeInstance()


def test_a_smooth_input_in_co_simulation_and_its_step_in_model_exchange(ode, tmp_path):
    data = some_rows(ode.data, slice(300))
    assert error(exported(ode, tmp_path, fmi_type="co-simulation"), ode, data) < 0.01
    [record], rows = data.records, np.r_[:51, 50:100]
    inputs = 0.3 * (np.arange(101) > 50)[:, None]
    data = replace(data, records=(replace(record, time=record.time[rows], inputs=inputs, outputs=inputs),))
    assert error(exported(ode, tmp_path), ode, data, output_interval=ode.data.dt) < 1e-4


def test_a_coefficient_gives_way_to_its_signal_and_faults_are_reported(ode, tmp_path):
    path, data, messages = exported(ode, tmp_path), some_rows(ode.data), []
    values = {"coefficient(u)": 2.0, "y*u": 0.0}
    assert error(path, changed(ode, {"u": 2.0, "y*u": 0.0}), data, start_values=values) < 5e-3
    for values in ({"sample_time": 0}, {"y'^2": 1e9}):
        with pytest.raises(FMICallException):
            simulated(path, data, start_values=values, logger=lambda *parts: messages.append(parts[-1]))
    assert messages == [b"The sample time must be positive.", b"The model has diverged."]


def test_the_command_replaces_an_fmu_with_the_same_bytes(narmax, tmp_path, caplog):
    path, contents = tmp_path / "my plant.fmu", []
    for _ in range(2):
        done = CliRunner().invoke(main, ["export", narmax.run, "--to", "fmu", "--out", str(path), "--json"])
        contents.append(path.read_bytes())
    assert json.loads(done.stdout)["out"] == str(path) and contents[0] == contents[1] and not caplog.records


@pytest.mark.parametrize(
    ("variables", "kind", "cause"),
    [
        ({"CC": "", "PATH": ""}, ctsid.InputError, "needs a C compiler, and none of"),
        ({"CC": "no-such-cc -O1"}, ctsid.InputError, "CC names 'no-such-cc -O1'"),
        ({"CC": "gcc -no-such-option"}, CtsidError, "no-such-option"),
    ],
)
def test_without_a_working_compiler_the_old_file_stays(narmax, variables, kind, cause, tmp_path, monkeypatch):
    (path := tmp_path / "plant.fmu").write_text("old")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(kind, match=cause):
        narmax.export("fmu", path)
    assert path.read_text() == "old"
