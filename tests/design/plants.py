"""True plants, in closed form or by SciPy."""

import numpy as np
from scipy.signal import lfilter

DT, ROWS, NOISE = 0.1, 200, 0.05
RATE, GAIN = 1.0, 2.0


def lag(inputs, rate=RATE, gain=GAIN, start=0.0):
    """y' = -rate y + gain u, with each sample held until the next."""
    decay = np.exp(-rate * DT)
    forced = lfilter([0, gain / rate * (1 - decay)], [1, -decay], inputs)
    return forced + start * decay ** np.arange(len(inputs))


def random_steps(rng, dwell=10, rows=ROWS):
    return np.repeat(rng.uniform(-1, 1, rows), rng.geometric(1 / dwell, rows))[:rows]


def measured(inputs, truth, rng):
    return {"t": DT * np.arange(len(inputs)), "u": inputs, "y": truth + rng.normal(0, NOISE, len(inputs))}


CHANNELS = {"time": "t", "input": "u", "output": "y", "workers": 0}
LAG = {"order": 1, "terms": "y, u", "hold": "zero", "white": True, "process_noise": False, **CHANNELS}
