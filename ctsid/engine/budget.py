"""What each lane may spend on steps. One that overspends is given up, and holds up no other."""

from ctsid.tracing.program import Program, Real, Value

_BURST = 16.0
"""A lane may run ahead of its budget by this many samples' worth."""


class Budget:
    """It lasts for one segment, and allows `per_sample` steps in each typical `interval`."""

    def __init__(self, program: Program, per_sample: Real, interval: Value) -> None:
        self._program, self._per_sample, self._interval = program, per_sample, interval
        self._debt = program.cell(0.0)

    def charge(self, lanes: Value) -> None:
        self._debt.value += self._program.where(lanes, 1.0, 0.0)

    def earn(self, time: Value) -> None:
        earned = time * (self._per_sample / self._interval)
        self._debt.value = self._program.at_least(self._debt.value - earned, 0.0)

    @property
    def is_overdrawn(self) -> Value:
        return self._debt.value > self._per_sample * _BURST
