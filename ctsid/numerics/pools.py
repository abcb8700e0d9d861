"""The paper's tests on a superset's population: which terms are clearly needed, and the others' order."""

import numpy as np

from ctsid.numerics.population import Population


def excludes_zero(population: Population) -> np.ndarray:
    """The quantile test: for each parameter, whether zero lies outside its 5% to 95% range."""
    low, high = population.quantiles(0.05, 0.95)
    return (low > 0) | (high < 0)


def cha_srihari(population: Population, half_widths: np.ndarray) -> np.ndarray:
    """How far each marginal has moved from a uniform prior on ±half_width: the earth mover's distance.

    The five bars are centred on 0, ±half_width/2 and ±half_width, so the outer two are half as wide.
    """
    edges = np.array([-0.75, -0.25, 0.25, 0.75])
    posterior = np.einsum(
        "p,pje->je", population.weights, (population.particles / half_widths)[:, :, None] <= edges
    )
    return np.abs(posterior - (edges + 1) / 2).sum(axis=1)
