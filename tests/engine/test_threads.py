"""Threads share a simulator, and from Python 3.12 on, two of them may both build what it caches."""

import weakref

import numpy as np
import pytest


def test_a_kernel_keeps_its_arrays_when_another_thread_replaces_the_cached_ones(space, simulator):
    time, thetas = 0.1 * np.arange(30), np.ones((1, 3))
    run = simulator(space("-a*x + u", "1"), time, 0 * time)
    run.sums(thetas)
    read = [weakref.ref(array) for array in vars(run).pop("_arrays")]
    vars(run.samples).clear()
    assert all(array() is not None for array in read)
    assert run.sums(thetas).misfits[0, 0] == pytest.approx(np.exp(-2 * time).sum(), rel=1e-4)
