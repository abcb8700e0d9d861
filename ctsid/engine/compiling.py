"""Each design's kernel, kept per process and on disk."""

from collections.abc import Callable
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any

from ctsid.engine.kernel import KINDS, Arguments, Design
from ctsid.engine.loops import kernel_source
from ctsid.engine.samples import SEGMENT_ROWS
from ctsid.tracing.machine import cache_path, loaded

_STEPS_AS_A_DRAFT = 200_000
"""Of one vector. Both the optimiser's time and a step's grow with the model, so this suits every size."""
_STIFF_STEPS = 16
"""For each row, roughly."""


class Kernel:
    """A draft compiles in a third of the time, and gives the same numbers at two thirds of the speed."""

    def __init__(self, design: Design) -> None:
        self._design, self._source = design, cache(partial(kernel_source, design))
        self._path = kernel_path(design, ".o")
        self._steps = float(_STEPS_AS_A_DRAFT * self._path.exists())
        self._draft: Callable[..., None] | None = None
        self._optimised: Callable[..., None] | None = None

    def __call__(self, *arguments: Any) -> None:
        if (code := self._optimised) is None:
            given: Any = Arguments(*arguments)
            code = self.suiting(given.particles, given.last_segment - given.first_segment, given.least_steps)
        code(*arguments)

    def suiting(self, particles: int, segments: int, least_steps: float) -> Callable[..., None]:
        """The machine code for this much further work."""
        if self._optimised:
            return self._optimised
        design = self._design
        steps = _STIFF_STEPS if design.method == "stiff" or design.looks_ahead == 1 else least_steps
        self._steps += particles / design.lanes * segments * SEGMENT_ROWS * steps
        if self._steps >= _STEPS_AS_A_DRAFT:
            self._optimised = loaded(self._path, KINDS, self._source, "optimised")
            return self._optimised
        self._draft = self._draft or loaded(self._path.with_suffix(".draft.o"), KINDS, self._source, "draft")
        return self._draft


@lru_cache(maxsize=512)
def compiled(design: Design) -> Kernel:
    """It takes `kernel.Arguments`, with arrays by address, and releases the GIL while it runs."""
    return Kernel(design)


def kernel_path(design: Design, suffix: str) -> Path:
    return cache_path(design, Path(__file__), suffix)
