"""FMPy validates and runs the FMU of every form of model, and it is set against `simulate`."""

import ctypes
import json
import re
import subprocess
import sys
import zipfile
from pathlib import Path

import fmpy
import numpy as np
import pytest
from click.testing import CliRunner
from fmpy.fmi1 import FMICallException
from fmpy.validation import validate_fmu
from msgspec.structs import replace
from scipy.signal import lfilter, lsim

import ctsid
from ctsid.cli import main
from ctsid.errors import CtsidError
from ctsid.report.export.modelica import modelica_names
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


@pytest.fixture(scope="module")
def struck():
    """Its input is impulses, two of them alike and in a row."""
    u = np.zeros(120)
    u[[5, 40, 41, 80]] = 1, 2, 2, -1
    y = lfilter([1], [1, -0.9], u) + 0.01 * np.random.default_rng(0).normal(size=120)
    options = {"model": {"states": {"y": "u - k*y"}, "parameters": {"k": 0.1}}, "hold": "impulse"}
    known = {"forbid": "delay(u), offset(y)", "particles": 64}
    return ctsid.identify({"u": u, "y": y}, input="u", output="y", dt=1.0, workers=0, **options, **known)


def exported(result, folder, **options):
    result.export("fmu", path := str(folder / "plant.fmu"), **options)
    assert validate_fmu(path) == []
    return path


def simulated(path, data, start_values=None, **options):
    """At the rows of `data`. Its channels and the parameters are found by their descriptions."""
    [record], variables = data.records, fmpy.read_model_description(path).modelVariables
    names = {each.description.replace("\\n", "\n"): each.name for each in variables}
    table = np.rec.fromarrays(
        [record.time, *record.inputs.T], names=["time", *map(names.get, data.input_names)]
    )
    usual = {
        "start_time": record.time[0],
        "stop_time": record.time[-1],
        "output_interval": np.diff(record.time).min(),
        "start_values": {names[name]: value for name, value in (start_values or {}).items()},
    }
    run = fmpy.simulate_fmu(path, input=table, **usual | options)
    return np.column_stack(
        [np.interp(record.time, run["time"], run[names[name]]) for name in data.output_names]
    )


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
        ({"CC": "no-such-cc -O1"}, ctsid.InputError, "CC names 'no-such-cc -O1'"),
        ({"CC": "gcc -no-such-option"}, CtsidError, "no-such-option"),
    ],
)
def test_without_a_working_compiler_the_old_file_stays(narmax, variables, kind, cause, tmp_path, monkeypatch):
    (path := tmp_path / "plant.fmu").write_text("old")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(kind, match=cause):
        narmax.export("fmu", path, force=True)
    assert path.read_text() == "old"


@pytest.mark.parametrize("name", ["ode", "narmax"])
def test_without_a_compiler_the_fmu_holds_source_that_fmpy_builds(name, request, program, tmp_path, caplog):
    result = request.getfixturevalue(name)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", ""), patch.setenv("PATH", "")
        path = exported(result, tmp_path)
    assert fmpy.supported_platforms(path) == ["c-code"] and "fmpy compile" in caplog.text
    program("cmake"), program("make")
    build = [sys.executable, "-m", "fmpy", "compile", "--all-warnings", "--warning-as-error", path]
    done = subprocess.run(build, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert error(path, result, some_rows(result.data), output_interval=result.data.dt) < 5e-3
    # Another FMU in the same program must not find this one's functions.
    [library] = Path(fmpy.extract(path, tmp_path / "unpacked")).glob("binaries/*/*")
    assert hasattr(loaded := ctypes.CDLL(library), "fmi2DoStep") and not hasattr(loaded, "model_simulate")


def test_windows_gets_no_option_that_clang_refuses_there(narmax, program, tmp_path, monkeypatch):
    (clang := tmp_path / "clang").write_text(
        f'#!/bin/sh\ncase " $* " in *" -fPIC "*|*" -lm "*) exit 1;; esac\nexec {program("gcc")} -fPIC "$@"\n'
    )
    clang.chmod(0o755)
    monkeypatch.setenv("CC", str(clang))
    monkeypatch.setattr("ctsid.report.export.compiler.platform", "win32")
    assert "binaries/win64/plant.dll" in zipfile.ZipFile(exported(narmax, tmp_path)).namelist()


def test_variables_have_names_that_modelica_takes(ode, awkward_ode, awkward_narmax, tmp_path):
    for result in (awkward_ode, awkward_narmax, ode):
        variables = fmpy.read_model_description(exported(result, tmp_path)).modelVariables
        names = {each.name: each.description for each in variables}
        assert len(names) == len(variables) and all(re.fullmatch(r"[A-Za-z]\w*", n, re.ASCII) for n in names)
    assert {"u": "u", "dy": "y'", "y_u": "y*u", "state_dy": "state(y')"}.items() <= names.items()
    given = ["y'", "dy", "flow", "1", "time", "_a__b", "Force (N)"]
    assert modelica_names(given) == ["dy_2", "dy", "flow_", "constant_", "time_", "_a__b", "Force_N"]


@pytest.mark.parametrize("name", ["linear", "narmax", "struck"])
def test_steps_that_are_taken_back_and_jumps_that_are_not_announced(name, request, tmp_path):
    """The calls that OpenModelica 1.26 makes when a state event switches the input just after each sample."""
    result = request.getfixturevalue(name)
    path, dt, data = exported(result, tmp_path), result.data.dt, some_rows(result.data)
    description = fmpy.read_model_description(path)
    unit = fmpy.instantiate_fmu(fmpy.extract(path, tmp_path / "unpacked"), description, "ModelExchange")

    def step_to(row, inputs):
        unit.setTime(row * dt)
        unit.setReal([0], inputs)
        outputs = unit.getReal([1])
        unit.completedIntegratorStep()
        return outputs

    inputs, outputs = data.records[0].inputs, []
    unit.setupExperiment()
    unit.setReal([0], inputs[0])
    unit.enterContinuousTimeMode()
    for row in range(1, len(inputs)):
        for share in (0, 1, *0.5 ** np.arange(1, 33)):
            step_to(row + share, inputs[row - 1])
        outputs.append(step_to(row + share, inputs[row]))
    unit.freeInstance()
    assert np.array(outputs) == pytest.approx(result.simulate(data, 0)[1:], abs=1e-6)
