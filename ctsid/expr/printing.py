"""Expressions to the text that `parsing` reads back."""

import re

from ctsid.expr.expressions import Expr, Role, Variable
from ctsid.expr.notation import Notation
from ctsid.expr.vocabulary import Vocabulary

# Words, perhaps followed by a unit in brackets: nothing that could be taken for arithmetic.
_PLAIN_NAME = re.compile(r"[^\W\d][\w .%°]*(?:\([^()`]*\)|\[[^\[\]`]*\])?")


def to_text(expr: Expr, vocabulary: Vocabulary) -> str:
    """A term's name, such as `y'^2`, `y*u` or `y[k-1]*u[k]`."""
    return Notation(
        variable=lambda variable: _variable_text(variable, vocabulary),
        number=lambda value: repr(value).removesuffix(".0"),
    ).text(expr)


def _variable_text(variable: Variable, vocabulary: Vocabulary) -> str:
    name = vocabulary.name(variable)
    if not _PLAIN_NAME.fullmatch(name):
        name = "`" + name.replace("`", "``") + "`"
    if variable.role is Role.PARAMETER:
        return name
    if vocabulary.discrete:
        return f"{name}[k-{variable.shift}]" if variable.shift else f"{name}[k]"
    return name + "'" * variable.shift


def one_line(text: str) -> str:
    """The text with line breaks and other invisible characters spelt out, as in `\\n`."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
