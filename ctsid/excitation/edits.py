"""The search's moves: first guesses, and random changes to a stretch of an input."""

from collections.abc import Callable, Iterable

import numpy as np
from msgspec import Struct

from ctsid.excitation.rig import Rig
from ctsid.excitation.waveforms import limited, log_uniform, random_steps, shrunk, square_wave

_SHORTEST = 0.2
"""The shortest stretch worth a change, as a share of the plant's pace."""


class Edit(Struct, frozen=True, eq=False):
    """New levels for one input, from the row `start` on."""

    input: int
    start: int
    values: np.ndarray

    @property
    def stop(self) -> int:
        return self.start + len(self.values)

    def overlaps(self, other: "Edit") -> bool:
        return self.input == other.input and self.start < other.stop and other.start < self.stop


def edited(rig: Rig, levels: np.ndarray, edits: Iterable[Edit]) -> np.ndarray:
    changed = levels.copy()
    for edit in edits:
        changed[edit.start : edit.stop, edit.input] = edit.values
    return limited(rig, changed)


def first_guess(rig: Rig, rng: np.random.Generator) -> np.ndarray:
    """Random steps, a square wave or a sweep, at any speed, and at full size or less."""
    levels = random_steps(rig, log_uniform(rng, _shortest(rig), rig.rows / 4), rng, rng.random() < 0.6)
    if rng.random() < 0.5:
        waves = (_Stretch(rig, levels, index, 0, rig.rows, rng) for index in rig.movable)
        levels = edited(rig, levels, [Edit(each.input, 0, each.wave()) for each in waves])
    return shrunk(rig, levels, 1.0 if rng.random() < 0.5 else log_uniform(rng, 0.05, 1))


def random_edit(rig: Rig, levels: np.ndarray, rng: np.random.Generator) -> Edit:
    """Stretches of every length are tried, so that a long experiment needs no more edits than a short one."""
    length = round(log_uniform(rng, max(_shortest(rig), rig.rows / 500), rig.rows))
    start = int(rng.integers(1 - length, rig.rows))
    start, stop = max(start, 0), min(start + length, rig.rows)
    stretch = _Stretch(rig, levels, int(rng.choice(rig.movable)), start, stop, rng)
    values = _CHANGES[rng.integers(len(_CHANGES))](stretch)
    return Edit(stretch.input, start, values.clip(stretch.low, stretch.high))


def _shortest(rig: Rig) -> float:
    return max(_SHORTEST * rig.pace, 1.0)


class _Stretch:
    """Each method gives other levels for it."""

    def __init__(
        self, rig: Rig, levels: np.ndarray, input: int, start: int, stop: int, rng: np.random.Generator
    ) -> None:
        self.input, (self.low, self.high) = int(input), rig.inputs[:, input]
        self._rig, self._rng, self._whole, self._own = rig, rng, levels[:, input], levels[start:stop, input]
        self._rows = np.arange(start, stop)

    def level(self) -> np.ndarray:
        share = self._rng.choice([0.0, 1.0, self._rng.random()])
        return self._partly(np.full(len(self._rows), self.low + share * (self.high - self.low)))

    def wave(self) -> np.ndarray:
        rng, rows = self._rng, len(self._rows)
        periods = np.array([log_uniform(rng, 2 * _shortest(self._rig), rows) for _ in range(2)])
        duty = 0.5 if rng.random() < 0.5 else rng.uniform(0.1, 0.9)
        up = square_wave(rows, periods[[0, int(rng.random() < 0.3)]], duty, rng.random())
        low, high = (self.low, self.high) if rng.random() < 0.7 else rng.uniform(self.low, self.high, 2)
        sparse = self._rig.holds[self.input] == "impulse" and rng.random() < 0.5
        return (low + up * (high - low)) * (np.diff(up, prepend=up[0]) if sparse else 1.0)

    def blended_wave(self) -> np.ndarray:
        return self._partly(self.wave())

    def raised(self) -> np.ndarray:
        return self._own + self._signed(0.02, 0.7) * (self.high - self.low)

    def scaled(self) -> np.ndarray:
        centre = self._own.mean() if self._rng.random() < 0.5 else self._rig.rest[self.input]
        return centre + (self._own - centre) * np.exp(self._signed(0.03, 1.0))

    def shifted(self) -> np.ndarray:
        return self._at(self._rows + round(self._signed(1, 2 * self._rig.pace)))

    def stretched(self) -> np.ndarray:
        anchor = self._rows[-int(self._rng.random() < 0.3)]
        return self._at(np.rint(anchor + (self._rows - anchor) * np.exp(self._signed(0.01, 0.5))))

    def copied(self) -> np.ndarray:
        """From where the input had begun as it does here, so that what worked there goes on in phase."""
        sources = self._rng.integers(0, len(self._whole) - len(self._rows) + 1, 16)
        return self._at(self._rows - self._rows[0] + self._most_alike(sources))

    def repeated(self) -> np.ndarray:
        """The rows just before it, again and again."""
        first = self._rows[0]
        periods = np.rint(log_uniform(self._rng, 2 * _shortest(self._rig), first) * np.linspace(1, 2, 16))
        period = first - self._most_alike(first - periods.astype(int))
        return self._at(first - period + (self._rows - first) % period)

    def _most_alike(self, sources: np.ndarray) -> int:
        before = np.rint(np.linspace(1, 6 * self._rig.pace, 24))
        gaps = self._at(sources[:, None] - before) - self._at(self._rows[0] - before)
        return int(sources[np.argmin(np.abs(gaps).sum(axis=1))])

    def _at(self, rows: np.ndarray) -> np.ndarray:
        return self._whole.take(rows.astype(int), mode="clip")

    def _partly(self, values: np.ndarray) -> np.ndarray:
        """Against an output's bound, only a small step towards them may be admissible."""
        return self._own + min(log_uniform(self._rng, 0.1, 4), 1.0) * (values - self._own)

    def _signed(self, least: float, most: float) -> float:
        return log_uniform(self._rng, least, most) * (1 if self._rng.random() < 0.5 else -1)


_CHANGES: tuple[Callable[[_Stretch], np.ndarray], ...] = (
    _Stretch.level,
    _Stretch.level,
    _Stretch.blended_wave,
    _Stretch.raised,
    _Stretch.scaled,
    _Stretch.shifted,
    _Stretch.stretched,
    _Stretch.copied,
    _Stretch.repeated,
)
