"""The exported Kalman filter, against one that SciPy integrates from equations written out here."""

import re

import numpy as np
import pytest
from scipy.integrate import solve_ivp

from ctsid.expr.expressions import Number
from ctsid.model.state_space import Load
from tests.report.test_code import altered, listed, run, some_rows

C_MAIN = """
#include <stdio.h>
#include "plant.c"
static const double t[] = {{{t}}}, u[] = {{{u}}}, y[] = {{{y}}};
static plant_Estimator e;
static void print(void) {{
    for (int i = 0; i < ALL_STATES; i++) printf("%.17g %.17g ", e.x[i], sqrt(e.covariance[i][i]));
    printf("%.17g %.17g\\n", e.innovations[0], e.variances[0]);
}}
int main(void) {{
    plant_estimator_start(&e, NULL, NULL);
    {setting}
    print();
    for (int k = 0; k < {rows}; k++) {{
        if ({step}) return 1;
        print();
    }}
    return plant_estimate(&e, t[0], u, y) != -1 || plant_estimate(&e, NAN, u, y) != -1;
}}
"""
AT_ONCE = "plant_estimate(&e, t[k], u + k * CHANNELS, y + k * OUTPUTS)"
AS_A_CONTROLLER = "plant_estimate(&e, t[k], u + k - (k > 0), y + k) || plant_estimate(&e, t[k], u + k, NULL)"


def estimated(result, record, folder, program, step=AT_ONCE, setting=""):
    """At the start and after each row: each state with its deviation, then an innovation and its variance."""
    result.export("c", folder / "plant.c")
    signals = {"t": record.time, "u": record.inputs, "y": record.outputs}
    arrays = {name: listed(values).replace("nan", "NAN") for name, values in signals.items()}
    (folder / "main.c").write_text(C_MAIN.format(rows=len(record), step=step, setting=setting, **arrays))
    # The linker drops the functions that are not called, and then fails on any allocation that is left.
    unallocating = ["-ffunction-sections", "-Wl,--gc-sections,--wrap=calloc,--wrap=malloc,--wrap=realloc"]
    run([program("gcc"), *unallocating, "main.c", "-o", "main", "-lm"], folder)
    return run([folder / "main"], folder).reshape(len(record) + 1, -1)


def worst_gap(found, record, rates, slopes, sensor, diffusion, noise, measured=lambda y: y):
    """From a textbook filter's states and their deviations, in units of those deviations."""
    x, covariance, gaps = found[0, :-2:2], np.diag(found[0, 1:-2:2] ** 2), []
    n = len(x)

    def moments(_, both, u):
        x, spread = both[:n], slopes(both[:n]) @ both[n:].reshape(n, n)
        return np.append(rates(x, u), spread + spread.T + np.diag(np.square(diffusion)))

    for row, y in enumerate(measured(record.outputs[:, 0])):
        if row:
            span, held = record.time[row - 1 : row + 1], (record.inputs[row - 1],)
            both = solve_ivp(
                moments, span, np.append(x, covariance), "LSODA", args=held, rtol=1e-8, atol=1e-12
            )
            x, covariance = both.y[:n, -1], both.y[n:, -1].reshape(n, n)
        if not np.isnan(y):
            predicted, gradient = sensor(x)
            gain = covariance @ gradient / (gradient @ covariance @ gradient + noise**2)
            x, covariance = x + gain * (y - predicted), covariance - np.outer(gain, gradient @ covariance)
        deviations = np.sqrt(np.diag(covariance))
        gaps.append((found[row + 1, :-2].reshape(n, 2).T - [x, deviations]) / deviations)
    return np.abs(gaps).max()


def values(result):
    return {each.name: each.estimate for each in result.document.parameters}


def assumed(result):
    return [float(size) for size in re.findall(r"p\[P_disturbance_\w+\] = (.+);", result.export("c"))]


def test_fitted_process_noise_and_a_slow_load_in_a_controllers_order(disturbed, tmp_path, program):
    result = altered(disturbed, {"loads": (Load(0, Number(0.3), Number(2.0)),)})
    record, p = result.data.records[0].rows(0, 80), values(result)
    a = np.array([[p["y"], 1], [0, -0.5]])
    plant = (lambda x, u: a @ x + [p["u"] * u[0], 0], lambda _: a, lambda x: (x[0], np.array([1, 0])))
    found = estimated(result, record, tmp_path, program, AS_A_CONTROLLER)
    assert worst_gap(found, record, *plant, [p["disturbance(y)"], 0.3], p["noise(y)"]) < 1e-3
    assert worst_gap(found, record, *plant, [1.2 * p["disturbance(y)"], 0.3], p["noise(y)"]) > 0.05


def test_a_nonlinear_plant_with_log_normal_noise_uneven_rows_and_gaps(growth, tmp_path, program):
    [record], p = growth.data.records, values(growth)
    plant = (
        lambda x, _: p["N"] * x + p["N^2"] * x**2,
        lambda x: np.array([p["N"] + 2 * p["N^2"] * x]),
        lambda x: (np.log(x[0]), 1 / x),
    )
    found = estimated(growth, record, tmp_path, program)
    assert worst_gap(found, record, *plant, assumed(growth), p["noise(N)"], np.log) < 1e-3


def test_a_stiff_plant(stiff_motor, tmp_path, program):
    record, p = stiff_motor.data.records[0].rows(0, 30), values(stiff_motor)
    a = np.array([[-2e4, -500], [0.05 / p["J"], -p["b"] / p["J"]]])
    plant = (lambda x, u: a @ x + [1e4 * u[0], 0], lambda _: a, lambda x: (x[1], np.array([0, 1])))
    found = estimated(stiff_motor, record, tmp_path, program)
    assert worst_gap(found, record, *plant, assumed(stiff_motor), p["noise(y)"]) < 1e-3


@pytest.mark.parametrize("name", ["ode", "tanks"])
def test_without_fitted_process_noise_it_still_listens(name, request, tmp_path, program):
    """It starts far into the record, and ends up predicting nearly as well as the noise allows."""
    result = request.getfixturevalue(name)
    record, noise = result.data.records[0].rows(100, 300), result.noise[0].deviation
    innovations, variances = estimated(result, record, tmp_path, program)[30:, -2:].T
    assert innovations.std() < 1.35 * noise and 0.5 < np.mean(innovations**2 / variances) < 1.5
    free_run = result.simulate(some_rows(result.data, slice(100, 300)), 0)
    assert np.abs(free_run - record.outputs)[:30].max() > 5 * noise
