import json
import math
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pytest
import xarray
import zarr
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from msgspec import Struct

from ctsid.errors import InputError
from ctsid.expr.expressions import Expr, Role, Variable, add, power
from ctsid.runtime import codec, groups
from ctsid.runtime.commits import Commits, slug
from ctsid.runtime.files import Files
from ctsid.runtime.runs import Run, new_header


class State(Struct, frozen=True):
    theta: np.ndarray
    small: tuple[np.ndarray, ...] = ()
    threshold: float = math.inf
    count: int = 0
    by_order: dict[int, float] = {}
    by_name: dict[str, Any] = {}
    term: Expr | None = None


def state(seed=0):
    return State(np.random.default_rng(seed).normal(size=(200, 3)), (np.arange(3),))


@pytest.fixture
def commits(tmp_path):
    return Run.claim(tmp_path, new_header("toy", {}, "")).commits


def test_awkward_values_come_back_exactly_from_standard_json(commits, tmp_path):
    term = add(power(Variable(Role.STATE, 0, 1), 2), Variable(Role.INPUT, 0))
    names = {"$array": 0.1 + 0.2, "=1+1": -math.inf}
    value = State(np.zeros((0, 2)), (), np.float64("nan"), np.int64(2**62), {np.int64(3): -0.0}, names, term)
    commits.commit(("state",), State, value)
    loaded = commits.load(("state",), State)
    assert loaded.theta.shape == (0, 2)
    assert math.isnan(loaded.threshold) and repr(loaded.by_order) == "{3: -0.0}"
    assert (loaded.count, loaded.by_name, loaded.term) == (2**62, names, term)
    json.loads((tmp_path / "commits/state.json").read_text(), parse_constant=pytest.fail)


NUMBERS = (
    npst.boolean_dtypes() | npst.integer_dtypes() | npst.floating_dtypes() | npst.complex_number_dtypes()
)


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(npst.arrays(NUMBERS, npst.array_shapes(min_dims=0, min_side=0, max_side=20)), max_size=9))
def test_any_numeric_arrays_keep_their_bits_and_layout(arrays):
    arrays += [array.T for array in arrays]
    tree, named = codec.encode(arrays)
    stored = {name: groups.as_stored(array) for name, array in named.items()}
    read = codec.decode(tree, groups.from_files(*groups.to_files(stored)), list)
    for before, kept, after in zip(arrays, stored.values(), read, strict=True):
        assert (after.shape, after.dtype) == (before.shape, kept.dtype)
        assert after.size == 0 or after.strides == kept.strides
        assert after.tobytes() == before.astype(before.dtype.name).tobytes()
        assert after.flags.f_contiguous == before.flags.f_contiguous
        assert after.flags.writeable and after.flags.aligned


def test_objects_are_refused_rather_than_pickled(commits):
    with pytest.raises(TypeError, match="Cannot store an array of object"):
        commits.commit(("state",), State, State(np.array([{}])))


@pytest.mark.parametrize("order", "CF")
def test_zarr_and_xarray_read_what_was_committed(commits, tmp_path, order):
    theta = np.asarray(state().theta, order=order)
    commits.commit(("state",), State, State(theta, (np.arange(3),)))
    [(name, group)] = zarr.open_group(tmp_path / "arrays.zarr", mode="r").groups()
    np.testing.assert_array_equal(group["theta"][:], theta)
    tree = xarray.open_datatree(tmp_path / "arrays.zarr", engine="zarr", consolidated=False)
    np.testing.assert_array_equal(tree[name]["theta"], theta)


DAMAGE = {
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-9]),
    "emptied": lambda path: path.write_bytes(b""),
    "altered": lambda path: path.write_bytes(path.read_bytes().replace(b"0", b"1")[:-1] + b"}"),
    "not text": lambda path: path.write_bytes(b'{"sha256":"\xff"}'),
    "deleted": lambda path: path.unlink(),
}


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize(
    "pattern", ["**/theta/c.0.0", "**/theta/zarr.json", "**/small-arrays/c.0", "commits/state.json"]
)
def test_damage_is_never_read_and_the_next_commit_mends_it(commits, tmp_path, pattern, damage):
    commits.commit(("state",), State, state())
    [path] = tmp_path.glob(pattern)
    DAMAGE[damage](path)
    assert commits.load(("state",), State) is None
    commits.commit(("state",), State, state(1))
    np.testing.assert_array_equal(commits.load(("state",), State).theta, state(1).theta)


def test_racing_writers_all_go_on_from_one_winner(commits, tmp_path):
    barrier = threading.Barrier(8)

    def write(seed):
        barrier.wait()
        return Commits(Files(tmp_path)).commit(("state",), State, state(seed)).theta.tobytes()

    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(write, range(8))) == {commits.load(("state",), State).theta.tobytes()}
    assert len(list(tmp_path.glob("**/theta/c.0.0"))) == 1


def test_a_retried_request_that_loses_to_itself_keeps_its_arrays(commits, monkeypatch):
    create = Files.create
    monkeypatch.setattr(Files, "create", lambda *call: create(*call) and create(*call))
    commits.commit(("state",), State, state())
    assert commits.load(("state",), State) is not None


def test_a_sound_commit_of_another_shape_is_refused_and_kept(commits):
    commits.commit(("state",), int, 3)
    with pytest.raises(InputError, match="another version"):
        commits.commit(("state",), State, state())
    assert commits.load(("state",), int) == 3


def test_names_stay_inside_the_store_and_apart():
    names = ["a b", "a_b", "A b", "a/b", "../../a b", "", "..", "é", "è", "x" * 300, "x" * 301]
    slugs = [slug(name) for name in names]
    assert len({each.lower() for each in slugs}) == len(names)
    assert all(each.replace("_", "a").isalnum() and len(each) < 80 for each in slugs)
