import contextlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ctsid.errors import InputError
from ctsid.expr.equations import Equation, Estimate
from ctsid.expr.expressions import Role, Variable, evaluate
from ctsid.expr.library import basis_terms, polynomial_terms
from ctsid.expr.parsing import parse, parse_terms
from ctsid.expr.printing import to_text
from ctsid.expr.vocabulary import Vocabulary

CONTINUOUS = Vocabulary(("y",), ("u",), parameters=("k",))
DISCRETE = Vocabulary(("y",), ("u",), discrete=True)


@pytest.mark.parametrize(
    ("text", "vocabulary", "name"),
    [
        ("u * y", CONTINUOUS, "y*u"),
        ("y'*y’", CONTINUOUS, "y'^2"),
        ("(u*y)**2", CONTINUOUS, "y^2*u^2"),
        ("tanh(y' * k)", CONTINUOUS, "tanh(k*y')"),
        ("y/(1 - u)", CONTINUOUS, "y/(1 - u)"),
        ("u[k] * y[ k - 1 ]", DISCRETE, "y[k-1]*u[k]"),
        ("e[k-1]", DISCRETE, "e[k-1]"),
    ],
)
def test_spellings_of_a_term_share_one_name(text, vocabulary, name):
    assert to_text(parse(text, vocabulary), vocabulary) == name


@pytest.mark.parametrize("name", ["débit (l/s)", "motor speed", "=1+1", "<b>x</b>", "1", "a,b", "a`b", "sin"])
def test_any_channel_name_survives_printing_and_parsing(name):
    vocabulary = Vocabulary((name,), ("motor",))
    terms = polynomial_terms([Variable(Role.OUTPUT, 0, 1), Variable(Role.INPUT, 0)], 2, limit=99)
    assert parse_terms(", ".join(to_text(term, vocabulary) for term in terms), vocabulary) == terms


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("yy", "Did you mean 'y'"),
        ("sinn(y)", "Did you mean 'sin'"),
        ("__import__('os')", "Unknown function"),
        ("2y", "Expected an operator"),
        ("y^1000", "limit of 64"),
        ("1/0", "not a finite"),
        ("(" * 500 + "y" + ")" * 500, "nested more than"),
        ("max(y)", "takes 2"),
    ],
)
def test_bad_text_names_its_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        parse(text, CONTINUOUS)


formulas = st.recursive(
    st.sampled_from(["y", "y'", "u", "k", "2", "0.5"]),
    lambda inner: st.one_of(
        st.tuples(inner, st.sampled_from("+-*/"), inner).map(lambda parts: f"({''.join(parts)})"),
        inner.map("(-{})".format),
        inner.map("({}**2)".format),
        inner.map("tanh({})".format),
    ),
    max_leaves=8,
)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(formulas)
def test_parsing_and_printing_keep_the_value(text):
    values = {"y": 0.37, "v": -1.21, "u": 0.83, "k": 1.9}
    try:
        expected = eval(text.replace("y'", "v"), {"tanh": lambda x: float(np.tanh(x))}, values)
    except ZeroDivisionError:
        return
    reread = parse(to_text(parse(text, CONTINUOUS), CONTINUOUS), CONTINUOUS)
    value = evaluate(reread, lambda variable: values["v" if variable.shift else CONTINUOUS.name(variable)])
    assert value == pytest.approx(expected, abs=1e-12)


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(st.sampled_from([*"yuk'()[]^*/+-,.`019e ", "sin", "max", "1e308", "\0", "²"]), max_size=14))
def test_any_text_is_refused_or_reads_back(pieces):
    terms = ()
    with contextlib.suppress(InputError):
        terms = parse_terms("".join(pieces), CONTINUOUS)
    for term in terms:
        assert parse(to_text(term, CONTINUOUS), CONTINUOUS) == term


def test_a_sum_in_a_list_of_terms_needs_brackets():
    assert len(parse_terms("(y + u), -y", CONTINUOUS)) == 2
    with pytest.raises(InputError, match="with commas"):
        parse_terms("y + y' + u", CONTINUOUS)


def test_a_misspelt_name_with_a_space_is_quoted_whole():
    with pytest.raises(InputError, match=r"'tip postion'\. Did you mean 'tip position'"):
        parse("2*tip postion", Vocabulary(("tip position",)))


def test_a_library_past_its_limit_is_refused_before_it_is_built():
    with pytest.raises(InputError, match="limit is 1,000"):
        polynomial_terms([Variable(Role.INPUT, 0, lag) for lag in range(500)], 9, limit=1000)


@pytest.mark.parametrize("basis", ["radial", "wavelet"])
def test_bases_peak_across_the_signal_range(basis):
    grid = np.linspace(10, 14, 401)
    terms = basis_terms(basis, {Variable(Role.INPUT, 0): (10.0, 14.0)})
    assert {grid[np.argmax(evaluate(term, lambda _: grid))] for term in terms} == {10, 11, 12, 13, 14}


def test_small_coefficients_keep_their_digits():
    terms = (Estimate("y", -0.00041, None, None), Estimate("1", 2.0, None, None))
    assert str(Equation("y'", terms)) == "y' = -0.00041 y + 2"
