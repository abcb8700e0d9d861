import numpy as np
from msgspec import structs
from scipy.integrate import solve_ivp
from scipy.interpolate import CubicSpline

from benchmarks.systems import Known, smooth

DUFFING = Known(2, {"y": -2, "y'": -0.6, "u": 2, "y^3": -1.5}, 0.05, smooth(0.8, 1.5))
CUBIC_LAG = Known(1, {"y": -1, "u": 1.5, "y^3": -0.5}, 0.05, smooth(0.8, 2))


def terms_of(result, equation=0):
    return {term.name: term.estimate for term in result.equations[equation].terms}


def changed(data, **fields):
    """The one-record data with some of the record's arrays replaced."""
    arrays = {name: np.ascontiguousarray(values) for name, values in fields.items()}
    return structs.replace(data, records=(structs.replace(data.records[0], **arrays),))


def solved(slope, start, time, inputs=()):
    """States of x' = slope(x, *u), with splines through the inputs' samples."""
    splines = [CubicSpline(time, values) for values in inputs]
    return solve_ivp(
        lambda t, x: slope(x, *(spline(t) for spline in splines)),
        time[[0, -1]],
        start,
        t_eval=time,
        method="LSODA",
        rtol=1e-8,
        atol=1e-10,
    ).y


def with_noise(values, share, seed=0):
    return values + share * values.std() * np.random.default_rng(seed).standard_normal(values.shape)
