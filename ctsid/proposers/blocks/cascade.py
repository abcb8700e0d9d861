"""First guesses for a function between two filters, by dealing out a linear model's poles and zeros."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from string import ascii_lowercase

import numpy as np
from msgspec import structs
from scipy.fft import irfft, next_fast_len, rfft, rfftfreq
from scipy.linalg import eigvals

from ctsid.data.records import Record
from ctsid.numerics import factorising
from ctsid.proposers.blocks.fitting import BlockFitter, Trajectories
from ctsid.proposers.blocks.model import (
    BlockModel,
    LinearBlock,
    LinearMode,
    StaticNonlinearity,
    filter_of,
    initial_states,
)
from ctsid.proposers.blocks.shapes import coefficient, curve, positive, values_of, with_fixed_scale
from ctsid.proposers.linear.forward_selection import best, first_fits, grown
from ctsid.proposers.linear.grid import Grid, deviations
from ctsid.proposers.linear.modal import FASTEST, Modal, matrices
from ctsid.proposers.linear.regression import Regression

MOST_STATES = 8
_CORNERS = 6
_DEALS_KEPT = 2
_NEARLY_REAL = 0.75
"""A pair with more damping may be two real roots, one of each filter, that the fit has merged."""

Roots = tuple[complex, ...]


def cascades(fitter: BlockFitter, plant: BlockModel, signals: Trajectories) -> Iterator[BlockModel]:
    """For one input and one output."""
    [drive], [linear] = signals.diagram.drives, signals.diagram.linear
    records = signals.records(signals.of(drive)[:, None], signals.of(linear)[:, None] + signals.errors)
    grid = Grid.of(records, plant.holds)
    if not np.ptp(grid.samples.polynomials[:, 0, 0]):  # The input moves only between two rows of one time.
        return
    # The function's distortion lies mostly in the pass band, so whitening it brings out the roots beyond.
    whitened = grid.whitened(best(first_fits(grid, False)).errors)
    path = grown(first_fits(whitened, False), MOST_STATES - 1)
    dealer = _Dealer(grid)
    deals = [
        deal for fit in path if 1 < fit.model.order <= MOST_STATES for deal in dealer.best_deals(fit.model)
    ]
    for _, front, back in sorted(deals, key=lambda deal: deal[0])[:_DEALS_KEPT]:
        yield _realised(fitter, plant, dealer, front, back)


class _Dealer:
    """Filters act in the frequency domain here, so that a deal is one linear regression."""

    def __init__(self, grid: Grid) -> None:
        self.grid, self._samples = grid, grid.samples
        self._length = next_fast_len(len(self._samples) * 5 // 4, True)
        self._s = 2j * np.pi * rfftfreq(self._length)
        self._input = rfft(self._samples.polynomials[:, 0, 0], self._length)
        # The unknown initial states have faded by then.
        self._rows = self._samples.observed[:, 0] & (self._samples.progress > 0.1)

    def best_deals(self, model: Modal) -> list[tuple[float, tuple[Roots, Roots], tuple[Roots, Roots]]]:
        a, b, c, d = matrices(model)
        if not np.isfinite(system := np.block([[a, b], [c, d]])).all():
            return []
        zeros = eigvals(system, np.diag([1.0] * len(a) + [0.0]))
        deals = []
        for poles in _dealt(factorising.eigvals(a)):
            for own in _dealt(zeros[np.abs(zeros) < FASTEST]):
                if all(0 < len(p) >= len(z) for p, z in zip(poles, own, strict=True)):
                    front, back = zip(poles, own, strict=True)
                    deals.append((self.regression(front, back)[0], front, back))
        return sorted(deals, key=lambda deal: deal[0])[:1]

    def inner(self, front: tuple[Roots, Roots]) -> np.ndarray:
        """The signal between the filters, as large as the input."""
        signal = irfft(self._response(*front) * self._input, self._length)[: len(self._samples)]
        return signal / deviations(signal)

    def regression(self, front: tuple[Roots, Roots], back: tuple[Roots, Roots]) -> tuple[float, np.ndarray]:
        """The squared error, and the coefficients of the signal and of each corner."""
        z = self.inner(front)
        own = [each.value for each in curve(z, _CORNERS, 1.0).values()]
        corners = np.hypot(z - np.array(own[1::3])[:, None], np.array(own[2::3])[:, None])
        basis = np.vstack([z, corners - corners.mean(axis=1, keepdims=True)])
        columns = irfft(rfft(basis, self._length) * self._response(*back), self._length)[:, : len(z)]
        columns, measured = (
            np.vstack([columns, np.ones(len(z))])[:, self._rows],
            self._samples.measured[self._rows, 0],
        )
        weights = factorising.lstsq(columns @ columns.T, columns @ measured)
        return float(np.nan_to_num(np.sum((measured - weights @ columns) ** 2), nan=np.inf)), weights[:-1]

    def _response(self, poles: Roots, zeros: Roots) -> np.ndarray:
        response = np.prod([self._s - z for z in zeros], axis=0) / np.prod(
            [self._s - p for p in poles], axis=0
        )
        return response / np.abs(response).max()


def _dealt(roots: np.ndarray) -> Iterator[tuple[Roots, Roots]]:
    """Every way to share them between the two filters. Conjugates stay together."""
    options: list[list[tuple[Roots, Roots]]] = []
    for root in roots[roots.imag >= 0].tolist():
        own = (root, root.conjugate()) if root.imag else (root,)
        apart = (complex(-abs(root)),)
        options.append(
            [
                (own, ()),
                ((), own),
                *[(apart, apart)] * (len(own) > 1 and -root.real > _NEARLY_REAL * abs(root)),
            ]
        )
    for choice in product(*options):
        yield tuple(r for front, _ in choice for r in front), tuple(r for _, back in choice for r in back)


def _realised(
    fitter: BlockFitter,
    plant: BlockModel,
    dealer: _Dealer,
    front: tuple[Roots, Roots],
    back: tuple[Roots, Roots],
) -> BlockModel:
    grid, weights = dealer.grid, dealer.regression(front, back)[1]
    unit, z = grid.input_sizes[0], dealer.inner(front)
    parameters = curve(unit * z, _CORNERS, 1.0)
    for name, weight in zip(["slope", *list(parameters)[::3]], weights / np.abs(weights).max(), strict=True):
        parameters[name] = coefficient(weight, 1.0)
    parameters = with_fixed_scale(parameters)
    bent = values_of("curve", unit * z, {name: each.value for name, each in parameters.items()})

    def fitted(
        poles: Roots, inputs: np.ndarray, outputs: np.ndarray, first: bool
    ) -> tuple[LinearBlock, float]:
        """The filter with these poles that takes the one signal to the other, and its offset."""
        columns = (
            grid.samples.by_record(v)
            for v in (grid.samples.time * grid.interval, inputs[:, None], outputs[:, None])
        )
        own = Grid.of(
            [Record(*each) for each in zip(*columns, strict=True)], plant.holds if first else ("cubic",)
        )
        model = Modal.static(own.samples)
        for pole in (p for p in poles if p.imag >= 0):
            model = model.with_mode(
                abs(pole), -pole.real / abs(pole) if pole.imag else None, np.array([[1.0], [0.0]])
            )
        fit = Regression(model, replace(own, records=grid.records), own.samples.counts).improved(3, 1.0)
        offset = own.output_means[0] + own.output_sizes[0] * fit.model.gains[0, -1]
        return filter_of(fit.model, fit.grid, fitter.data, first), float(offset)

    first, _ = fitted(front[0], unit * grid.samples.polynomials[:, 0, 0], unit * z, True)
    second, offset = fitted(
        back[0], bent, grid.output_means[0] + grid.output_sizes[0] * grid.samples.measured[:, 0], False
    )
    # The function's own parameters set the scale of the signal between the filters, so one gain must not.
    first = LinearBlock(first.modes, with_fixed_scale(first.parameters, ("gain", "lead")))
    common = {
        name: structs.replace(each, value=each.value + offset * (each.kind == "offset"))
        for name, each in plant.common.items()
    }
    return BlockModel(
        plant.holds, second, common, first, (StaticNonlinearity("between", "curve", parameters),)
    )


def with_longer_front(fitter: BlockFitter, plant: BlockModel) -> Iterator[BlockModel]:
    """With one more mode before the function, silent as yet. The deal may have left one out."""
    front = plant.front
    if not front.modes or len(front.states) > MOST_STATES // 2:
        return
    [(name, pole), *_] = ((n, p) for n, p in front.parameters.items() if n.startswith(("omega", "tau")))
    rate = pole.value if name.startswith("omega") else 1 / pole.value
    limits = (
        np.array([pole.prior.low, pole.prior.high])
        if name.startswith("omega")
        else 1 / np.array([pole.prior.high, pole.prior.low])
    )
    label, size = f"_{ascii_lowercase[len(front.modes)]}", front.parameters[f"{front.states[0]}@0"].prior.unit
    own = {
        f"gain{label}": coefficient(0.0, 1.0),
        **initial_states(f"x{label}", [0.0] * len(fitter.data.records), size),
    }
    for ratio in (0.5, 2.0):
        lag = own | {f"tau{label}": positive(1 / (ratio * rate), *1 / limits[::-1])}
        yield structs.replace(
            plant, front=LinearBlock((*front.modes, LinearMode(label, 0, "lag")), front.parameters | lag)
        )
