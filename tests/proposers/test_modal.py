"""The exact propagation and its fit, against SciPy's own simulation."""

import numpy as np
import pytest
from scipy import signal

from ctsid.data.records import Record
from ctsid.engine.samples import Samples
from ctsid.proposers.linear.forward_selection import best, first_fits, grown, pruned
from ctsid.proposers.linear.grid import Grid
from ctsid.proposers.linear.modal import Modal, matrices, regressors


@pytest.mark.parametrize("hold", ["zero", "linear"])
def test_the_response_is_exact_even_near_the_nyquist_rate(hold):
    rng, time = np.random.default_rng(0), np.arange(200.0)
    inputs = rng.normal(size=(200, 2))
    samples = Samples.of([Record(time, inputs, np.zeros((200, 2)))], (hold, hold))
    model = Modal.static(samples)
    for rate, damping in ((0.05, None), (2.9, 0.01), (0.4, 1.0)):
        model = model.with_mode(rate, damping, rng.normal(size=(2, 2)) * [[1], [damping is not None]])
    model.gains[:, :-1] = rng.normal(size=(2, 8))
    expected = signal.lsim(matrices(model), inputs, time, interp=hold == "linear")[1]
    np.testing.assert_allclose((model.gains @ regressors(model, samples)).T, expected, atol=1e-10)


def test_growing_finds_the_poles_of_a_plant_with_two_inputs_and_outputs():
    rng, time = np.random.default_rng(1), np.arange(3000.0)
    dynamics = np.zeros((5, 5))
    dynamics[:2, :2], dynamics[2:4, 2:4], dynamics[4, 4] = (
        [[-0.02, 0.5], [-0.5, -0.02]],
        [[-0.05, 1.4], [-1.4, -0.05]],
        -0.1,
    )
    inputs = rng.normal(size=(3000, 2))
    plant = dynamics, rng.normal(size=(5, 2)), rng.normal(size=(2, 5)), np.zeros((2, 2))
    outputs = signal.lsim(plant, inputs, time, rng.normal(size=5), interp=False)[1]
    outputs += 0.02 * outputs.std(axis=0) * rng.normal(size=outputs.shape)
    fit = pruned(best(grown(first_fits(Grid.of([Record(time, inputs, outputs)], ("zero", "zero")), False))))
    found, true = (np.sort_complex(np.linalg.eigvals(each)) for each in (matrices(fit.model)[0], dynamics))
    np.testing.assert_allclose(found, true, atol=2e-3)
