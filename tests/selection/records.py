"""Synthetic records, one row a second."""

import numpy as np
from scipy import signal

from ctsid.data.records import Dataset, Record


def dataset(*experiments):
    """Each experiment is its inputs and its outputs, as vectors or as (rows, channels)."""
    records = tuple(
        Record(np.arange(float(len(y))), *(np.ascontiguousarray(np.c_[each], float) for each in (u, y)))
        for u, y in experiments
    )
    inputs, outputs = (range(each.shape[1]) for each in (records[0].inputs, records[0].outputs))
    return Dataset(records, tuple(f"u{n}" for n in inputs), tuple(f"y{n}" for n in outputs), dt=1.0)


def steps(rng, rows):
    """From rest."""
    return np.r_[np.zeros(20), np.repeat(rng.uniform(-1, 1, rows), rng.integers(10, 40, rows))][:rows]


def smooth(rng, rows, cutoff=0.08):
    values = signal.lfilter(*signal.butter(4, cutoff), rng.normal(size=rows))
    return values / values.std()


def lag(inputs, pole=0.8):
    return signal.lfilter([0, 1 - pole], [1, -pole], inputs, axis=0)


def noisy(rng, values, share=0.02):
    return values + share * values.std() * rng.normal(size=values.shape)
