"""A fitted model on new inputs."""

from dataclasses import replace

import numpy as np
import pytest

from tests.identify.helpers import DUFFING, changed


@pytest.fixture(scope="module")
def result(identify):
    """With the default number of particles, since the bands' edges are far quantiles."""
    return identify(DUFFING.record(0), order=2, terms=list(DUFFING.terms), particles=1000)


def test_only_the_warm_up_outputs_are_read(result):
    data = replace(DUFFING, start=1.0).record(1)
    outputs = data.records[0].outputs
    blanked = changed(data, outputs=np.where(np.arange(1000)[:, None] < 50, outputs, np.nan))
    simulated = result.simulate(data, warmup=50)
    assert np.array_equal(simulated, result.simulate(blanked, warmup=50))
    assert np.std((simulated - outputs)[50:]) < 0.11 * outputs.std()
    assert np.std((result.simulate(data, warmup=0) - outputs)[:100]) > 1.3 * np.std(
        (simulated - outputs)[:100]
    )


def test_bands_hold_what_they_promise(result):
    inside = []
    for seed in range(2, 8):
        truth = DUFFING.record(seed, np.inf)
        clean = truth.records[0].outputs
        noise = result.noise[0].deviation * np.random.default_rng(seed).standard_normal(clean.shape)
        bands = result.model.bands(changed(truth, outputs=clean + noise), 50, 0.9)
        measured = (bands.predictive_low[0] < clean + noise) & (clean + noise < bands.predictive_high[0])
        true = (bands.credible_low[0] < clean) & (clean < bands.credible_high[0])
        inside.append((measured[50:].mean(), true.mean()))
        assert np.all(
            bands.credible_high[0] - bands.credible_low[0]
            < bands.predictive_high[0] - bands.predictive_low[0]
        )
    measured, true = np.mean(inside, axis=0)
    assert 0.87 < measured < 0.93
    assert true > 0.6
