"""A model as SymPy equations in the measured signals, offsets and dead times included."""

from collections.abc import Callable
from functools import singledispatch
from typing import Any

from ctsid.expr.expressions import Call, Expr, Number, Power, Product, Role, Sum, Variable, children
from ctsid.report.formulas import formulas
from ctsid.results.base import ModelResult
from ctsid.results.ode import OdeResult

_SPELLING = {"abs": "Abs", "min": "Min", "max": "Max"}


def to_sympy(result: ModelResult) -> list[Any]:
    """One `Eq` for each equation, then an inequality for each limit. Signals are functions of t, or of k."""
    import sympy

    signal = _signals(result)

    def converted(expr: Expr) -> Any:
        parts = [converted(child) for child in children(expr)]
        match expr:
            case Number(value):
                return sympy.Integer(value) if value.is_integer() and abs(value) < 1e6 else sympy.Float(value)
            case Variable():
                return signal(expr)
            case Call(function):
                return getattr(sympy, _SPELLING.get(function, function))(*parts)
        return {Sum: sympy.Add, Product: sympy.Mul, Power: sympy.Pow}[type(expr)](*parts)

    equations = [sympy.Eq(converted(f.lhs), converted(f.rhs()), evaluate=False) for f in formulas(result)]
    return equations + [sympy.Le(*map(converted, pair)) for pair in result.model.inequalities]


def sympy_text(result: ModelResult) -> str:
    """A Python module that builds the same equations."""
    from sympy import Symbol
    from sympy.core.function import AppliedUndef
    from sympy.printing.str import StrPrinter

    equations = to_sympy(result)
    names = sorted({call.name for equation in equations for call in equation.atoms(AppliedUndef)})

    class Printer(StrPrinter):
        def _print_Function(self, call: Any) -> str:
            own = f"s{names.index(call.name) + 1}" if isinstance(call, AppliedUndef) else f"sp.{call.func}"
            return f"{own}({self.stringify(call.args, ', ')})"

        _print_LatticeOp = _print_Function

        def _print_Derivative(self, derivative: Any) -> str:
            return f"sp.Derivative({self._print(derivative.expr)}, t, {derivative.derivative_count})"

        def _print_Relational(self, relation: Any) -> str:
            return f"sp.{type(relation).__name__}({self.stringify(relation.args, ', ')})"

        def _print_Pow(self, power: Any, rational: bool = False) -> str:
            return super()._print_Pow(power, rational=True)

        def _print_Rational(self, fraction: Any) -> str:
            return f"sp.Rational({fraction.p}, {fraction.q})"

        def _print_Exp1(self, _: Any) -> str:
            return "sp.E"

        def _print_Float(self, number: Any) -> str:
            return repr(float(number))

    [clock] = {symbol.name for equation in equations for symbol in equation.atoms(Symbol)}
    lines = ['"""A model identified by ctsid, as SymPy equations."""', "", "import sympy as sp", ""]
    lines.append(f"{clock} = sp.Symbol({clock!r})")
    lines += [f"s{number} = sp.Function({name!r})" for number, name in enumerate(names, 1)]
    lines += ["", "equations = [", *(f"    {Printer().doprint(each)}," for each in equations), "]", ""]
    return "\n".join(lines)


@singledispatch
def _signals(result: ModelResult) -> Callable[[Variable], Any]:
    import sympy

    return lambda v: sympy.Function(result.model.vocabulary.name(v))(sympy.Symbol("k") - v.shift)


@_signals.register
def _signals_in_time(result: OdeResult) -> Callable[[Variable], Any]:
    import sympy

    t, vocabulary = sympy.Symbol("t"), result.model.vocabulary
    offsets, delays = ({row.name: row.estimate for row in rows} for rows in (result.offsets, result.delays))
    # A state that is an output under the same name is that output, less its offset.
    modelled = {vocabulary.name(f.lhs) for f in formulas(result)[len(result.equations) :]}

    def signal(variable: Variable) -> Any:
        name = vocabulary.name(variable)
        if variable.role is Role.PARAMETER:
            return sympy.Float(result.model.fit.theta[variable.index])
        moment = t - delays.get(name, 0)
        if variable.role is Role.INPUT and name in vocabulary.derived:
            source = result.model.family.wiring.derived[vocabulary.derived.index(name)]
            if source is None:
                return t
            name, moment = vocabulary.inputs[source], t - float(result.model.delays[variable.index])
        hidden = variable.role is Role.STATE and name in modelled
        value = sympy.Function(f"{name} (state)" if hidden else name)(moment)
        if variable.shift:
            return sympy.Derivative(value, t, variable.shift)
        return value - (0 if hidden else offsets.get(name, 0))

    return signal
