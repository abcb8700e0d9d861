"""The user's names for the variables of an expression."""

from msgspec import Struct

from ctsid.expr.expressions import Role, Variable

TIME = "t"


class Vocabulary(Struct, frozen=True):
    outputs: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    states: tuple[str, ...] = ()
    parameters: tuple[str, ...] = ()
    discrete: bool = False
    """Signals take lags, `y[k-1]`, instead of primes, `y'`, and each output has a noise signal."""
    derived: tuple[str, ...] = ()
    """The inputs that follow the channels: the time, and delayed paths."""

    def names(self, role: Role) -> tuple[str, ...]:
        if role is Role.NOISE:
            return self._noise_names() if self.discrete else ()
        return {
            Role.OUTPUT: self.outputs,
            Role.INPUT: self.inputs + self.derived,
            Role.STATE: self.states,
            Role.PARAMETER: self.parameters,
        }[role]

    def name(self, variable: Variable) -> str:
        return self.names(variable.role)[variable.index]

    def by_name(self) -> dict[str, Variable]:
        """Every name's variable. A state hides the output that shares its name."""
        return {
            name: Variable(role, index)
            for role in reversed(Role)
            for index, name in enumerate(self.names(role))
            if name
        }

    def _noise_names(self) -> tuple[str, ...]:
        names = ("e",) if len(self.outputs) == 1 else tuple(f"e_{name}" for name in self.outputs)
        while set(names) & {*self.outputs, *self.inputs, *self.parameters}:
            names = tuple(f"e_{name}" for name in names)
        return names
