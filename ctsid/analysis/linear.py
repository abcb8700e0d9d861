"""A linear model of small deviations from an operating point."""

from typing import Any

import numpy as np
from msgspec import Struct

from ctsid.expr.printing import one_line
from ctsid.extras import extra

_POINTS = 300


class Linear(Struct, frozen=True, kw_only=True, eq=False):
    """x' = Ax + Bu and y = Cx + Du, or x[k+1] = Ax[k] + Bu[k] for NARMAX, all in deviations."""

    A: np.ndarray
    B: np.ndarray
    C: np.ndarray
    D: np.ndarray
    inputs: dict[str, float]
    outputs: dict[str, float]
    """The operating point, as measured."""
    states: dict[str, float]
    """An ODE's state there."""
    delays: np.ndarray
    """Each input's dead time. The matrices leave it out."""
    discrete: bool
    dt: float | None
    """A discrete model's sample time, if the data had one."""
    warnings: tuple[str, ...] = ()

    @property
    def poles(self) -> np.ndarray:
        return np.sort_complex(np.linalg.eigvals(self.A))

    @property
    def stable(self) -> bool:
        return bool(np.all(np.abs(self.poles) < 1 if self.discrete else self.poles.real < 0))

    @property
    def time_unit(self) -> str:
        return "sample" if self.discrete and self.dt is None else "time unit"

    def response(self, frequencies: np.ndarray) -> np.ndarray:
        """(frequencies, outputs, inputs): the complex gain, dead times included, at rad per time unit."""
        s = 1j * np.atleast_1d(frequencies)[:, None, None]
        shifted = (np.exp(s * (self.dt or 1.0)) if self.discrete else s) * np.eye(len(self.A)) - self.A
        return (self.C @ np.linalg.solve(shifted, self.B) + self.D) * np.exp(-s * self.delays)

    def frequencies(self) -> np.ndarray:
        """A range that shows every pole, up to the Nyquist frequency for a discrete model."""
        poles, step = self.poles[self.poles != 0], self.dt or 1.0
        corners = np.abs(np.log(poles) / step if self.discrete else poles)
        corners = corners[corners > 1e-6 * corners.max(initial=0)]
        high = np.pi / step if self.discrete else 30 * corners.max(initial=0) or 10.0
        return np.geomspace(min(corners.min(initial=high), high / 10) / 30, high, _POINTS)

    def to_control(self, pade: int = 4) -> Any:
        """A python-control `StateSpace`. Dead times become Padé approximations of order `pade`."""
        control = extra("control")
        system = control.ss(self.A, self.B, self.C, self.D, (self.dt or True) if self.discrete else 0)
        if self.delays.any():
            lags = (control.ss(control.tf(*control.pade(delay, pade))) for delay in self.delays)
            system = system * control.append(*lags)
        # python-control reserves the dot for subsystems.
        inputs, outputs = ([name.replace(".", "_") for name in own] for own in (self.inputs, self.outputs))
        return control.ss(system, inputs=inputs, outputs=outputs)

    def __repr__(self) -> str:
        point = ", ".join(f"{name} = {value:.6g}" for name, value in (self.inputs | self.outputs).items())
        poles = ", ".join(
            f"{pole.real:.5g}" + (f" ± {pole.imag:.5g}j" if pole.imag else "")
            for pole in self.poles
            if pole.imag >= 0
        )
        verdict = f"It is {'stable' if self.stable else 'not stable'}. Poles: {poles or 'none'}."
        return "\n".join([f"Linearised at {one_line(point)}.", verdict, *self.warnings])
