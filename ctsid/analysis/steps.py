"""Exact step responses of a batch of linear models."""

import numpy as np
from scipy.linalg import expm

_SETTLING, _MOST_CYCLES = 6.0, 25


def step_responses(
    plants: np.ndarray, sensors: np.ndarray, delays: np.ndarray, times: np.ndarray, discrete: bool
) -> np.ndarray:
    """(times, models, outputs, inputs) at even times, from each model's [A B], [C D] and dead times."""
    states, unit = plants.shape[1], np.eye(plants.shape[2])
    # The input joins the state, and stays put.
    plants = np.pad(plants, ((0, 0), (0, len(unit) - states), (0, 0)))
    held, begun = (
        np.tile(unit[:, states:], (len(plants), 1, 1)),
        np.searchsorted(times, delays - 1e-9 * times[1]),
    )
    transition = plants + unit * (np.arange(len(unit)) >= states) if discrete else expm(plants * times[1])
    for path in np.flatnonzero(delays.any(axis=0)):
        lead = (begun[:, path] * times[1] - delays[:, path]).clip(0)
        held[:, :, path] = expm(plants * lead[:, None, None])[:, :, states + path]
    responses = []
    for row in range(len(times)):
        acting = (begun <= row)[:, None]
        responses.append(sensors @ held * acting)
        held = np.where(acting, transition @ held, held)
    return np.array(responses)


@np.errstate(divide="ignore")
def telling_time(poles: np.ndarray) -> float:
    """Long enough for the slowest continuous pole to settle or ring, or for the quickest growth to show."""
    poles = poles[np.abs(poles) > 1e-6 * np.abs(poles).max(initial=0)]
    lasting = np.minimum(_SETTLING / np.abs(poles.real), _MOST_CYCLES * 2 * np.pi / np.abs(poles.imag))
    growing = lasting[poles.real > 0]
    return float(growing.min() / 2 if len(growing) else lasting.max(initial=0))
