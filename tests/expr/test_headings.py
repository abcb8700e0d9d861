import pytest

from ctsid.errors import InputError
from ctsid.expr.headings import by_equation
from ctsid.expr.vocabulary import Vocabulary

LABELS = ("a", "a b")


def parts(text, inputs=("u",)):
    found = by_equation(text, LABELS, Vocabulary(LABELS, inputs))
    return [(list(labels), part.strip()) for labels, part in found]


def test_a_heading_holds_until_the_next():
    assert parts("u; a': a*u, 1; `a b`: u^2") == [(["a", "a b"], "u"), (["a"], "a*u, 1"), (["a b"], "u^2")]


@pytest.mark.parametrize("text", ["c: u", "a: u; c: u"])
def test_an_unknown_heading_is_named(text):
    with pytest.raises(InputError, match="Unknown output 'c'"):
        parts(text)


def test_a_colon_within_a_name_is_no_heading():
    assert parts("rig:u", inputs=("rig:u",)) == [(["a", "a b"], "rig:u")]
