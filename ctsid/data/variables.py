"""Finding the experiments in a tree of variables, whose structs are dictionaries and whose cells lists."""

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from msgspec.structs import replace

from ctsid.data.arrays import as_column, mapping_columns, oriented, select_columns
from ctsid.data.cells import same_values
from ctsid.data.channels import Wanted, matching_columns
from ctsid.data.matlab import OBJECT
from ctsid.data.table import Table
from ctsid.errors import InputError, unknown_name


class _Node(NamedTuple):
    path: str
    """As MATLAB spells it, such as log.runs(2).y."""
    value: Any
    parent: "_Node | None" = None

    def children(self) -> "list[_Node]":
        if isinstance(self.value, dict):
            return [_Node(f"{self.path}.{key}".lstrip("."), item, self) for key, item in self.value.items()]
        items = self.value if isinstance(self.value, list) else ()
        return [_Node(f"{self.path}({number})", item, self) for number, item in enumerate(items, 1)]

    def descendants(self) -> "Iterator[_Node]":
        for child in self.children():
            yield child
            yield from child.descendants()

    @property
    def is_series(self) -> bool:
        """Whether it holds samples, or a cell of them for each experiment."""
        if isinstance(self.value, list):
            return all(not isinstance(item, dict | list | str) for item in self.value)
        return isinstance(self.value, np.ndarray) and self.value.size > 1

    def answers_to(self, name: str) -> bool:
        """A name may leave out the structs around it."""
        parts, is_item = self.path.split("."), self.parent and isinstance(self.parent.value, list)
        endings = [".".join(parts[start:]) for start in range(len(parts))]
        return bool(matching_columns(name, endings)) and (name.endswith(")") or not is_item)


def tables_among(variables: dict[str, Any], part: str, wanted: Wanted) -> list[Table]:
    """One for each experiment. `part` is a variable's path, or an experiment's number."""
    root = _Node("", variables)
    if part and not part.isdecimal():
        nodes = {node.path: node for node in root.descendants()}
        if (path := part.replace("{", "(").replace("}", ")")) not in nodes:
            raise unknown_name(
                "variable", part, sorted(nodes, key=lambda path: len(re.findall(r"[.(]", path)))
            )
        root = nodes[path]
    experiments = _experiments(root, wanted)
    if part.isdecimal():
        if part.lstrip("0") not in map(str, range(1, len(experiments) + 1)):
            raise InputError(f"There is no experiment {part}: the file holds {len(experiments)}.")
        experiments = [experiments[int(part) - 1]]
    tables = []
    for number, channels in enumerate(experiments, 1):
        try:
            tables.append(_table(channels, wanted))
        except InputError as error:
            label = f"Experiment {number}: " * (len(experiments) > 1)
            raise InputError(f"{label}{error}{_advice(channels, wanted)}") from None
    return tables


def _advice(channels: dict[str, Any], wanted: Wanted) -> str:
    if any(value is OBJECT for value in channels.values()):
        return " MATLAB's objects, such as timeseries, are not read. Save plain vectors or structs."
    matrices = any(isinstance(value, np.ndarray) and value.ndim == 2 for value in channels.values())
    unknown = not (wanted.column_names or wanted.named_in(list(channels)))
    return " The columns of a matrix are named with --names." * (matrices and unknown and len(channels) > 1)


def _experiments(root: _Node, wanted: Wanted) -> list[dict[str, Any]]:
    """Each one's variables by name. A matrix that --names applies to has the empty name."""
    everything = replace(wanted, required=(*wanted.required, *wanted.optional))
    if holders := _holders(root, everything) or _holders(root, wanted):
        return [each for holder in holders for each in _side_by_side(_channels(holder, wanted), wanted)]
    if wanted.column_names and (matrices := _matrices(root, len(wanted.column_names))):
        return [{"": matrix.value} | _outer_time(matrix, wanted) for matrix in matrices]
    return [_channels(root, wanted)]


def _holders(node: _Node, wanted: Wanted) -> list[_Node]:
    """The innermost struct that has the channels, or each item of the array that does."""

    def has_channels(nodes: list[_Node]) -> bool:
        series = [each for each in nodes if each.is_series]
        found = [n for n in (*wanted.required, *wanted.optional) if any(s.answers_to(n) for s in series)]
        return wanted.named_in([*found, *_outer_time(node, wanted)])

    if not isinstance(node.value, dict) and node.is_series:
        return [node] * has_channels([node])
    if isinstance(node.value, dict) and has_channels(node.children()):
        return [node]
    inner = [
        child for child in node.children() if isinstance(child.value, dict | list) and not child.is_series
    ]
    found = [_holders(child, wanted) for child in inner]
    if isinstance(node.value, list) and any(found):
        # An item that lacks a channel is kept for its refusal, and only a blank one is passed over.
        pairs = zip(inner, found, strict=True)
        return [each for child, own in pairs for each in own or [child] * (not _is_blank(child))]
    if len(fitting := [child.path for child, own in zip(inner, found, strict=True) if own]) > 1:
        raise InputError(
            f"Several structs have these channels ({', '.join(fitting)}). Choose one as FILE::{fitting[0]}."
        )
    return next(filter(None, found), None) or [node] * has_channels([*node.descendants()])


def _is_blank(node: _Node) -> bool:
    """As the unused items of an array that was allocated ahead are."""
    leaves = (each.value for each in (node, *node.descendants()) if not isinstance(each.value, dict | list))
    return not any(map(np.size, leaves))


def _outer_time(node: _Node, wanted: Wanted) -> dict[str, Any]:
    """Experiments may share one vector of times, which stands outside them."""
    while wanted.time and node.parent:
        node = node.parent
        for child in node.children() if isinstance(node.value, dict) else ():
            if isinstance(child.value, np.ndarray) and child.is_series and child.answers_to(wanted.time):
                return {wanted.time: child.value}
    return {}


def _channels(holder: _Node, wanted: Wanted) -> dict[str, Any]:
    """Its own variables by their names. Those further in have their paths, unless they are wanted."""
    if not isinstance(holder.value, dict) and not any(isinstance(n.value, dict) for n in holder.children()):
        return _outer_time(holder, wanted) | {holder.path.rpartition(".")[2]: holder.value}
    leaves = [
        node for node in holder.descendants() if not isinstance(node.value, dict | list) or node.is_series
    ]
    channels = {node.path.removeprefix(holder.path).lstrip("."): node.value for node in leaves}
    for name in (*wanted.required, *wanted.optional):
        if wanted.columns_of(name, list(channels)):
            continue
        found = [node for node in leaves if node.answers_to(name) and not isinstance(node.value, str)]
        found = [node for node in found if node.is_series] or found
        found = [node for node in found if node.path.rpartition(".")[2] == name] or found
        if len(found) > 1 and not _agree(found):
            paths = ", ".join(node.path for node in found)
            remedy = "Resample the channels to one clock" if name == wanted.time else "Give the whole name"
            raise InputError(f"The channel {name!r} is ambiguous: it fits {paths}, which differ. {remedy}.")
        if found:
            channels[name] = found[0].value
        elif name == wanted.time:
            channels |= _outer_time(holder, wanted)
    return channels


def _agree(nodes: list[_Node]) -> bool:
    first, *others = (as_column(node.path, node.value) for node in nodes)
    return all(same_values(first, other) for other in others)


def _side_by_side(channels: dict[str, Any], wanted: Wanted) -> list[dict[str, Any]]:
    """Channels that are cells have an item for each experiment. A vector beside them serves all."""
    names = list(channels)
    located = [
        names[at] for name in (*wanted.required, *wanted.optional) for at in wanted.columns_of(name, names)
    ]
    cells = {name: channels[name] for name in located if isinstance(channels[name], list)}
    if len({len(items) for items in cells.values()}) > 1:
        listed = ", ".join(f"{name} has {len(items)}" for name, items in cells.items())
        raise InputError(f"The cell arrays differ in their number of experiments: {listed}.")
    rows = [items for items in zip(*cells.values(), strict=True) if any(map(np.size, items))]
    return [channels | dict(zip(cells, items, strict=True)) for items in rows] or [channels]


def _matrices(root: _Node, width: int) -> list[_Node]:
    """The only matrix of that width, or its like in each item of an array."""
    kinds: dict[str, list[_Node]] = {}
    for node in (root, *root.descendants()):
        if isinstance(node.value, np.ndarray) and node.value.size:
            kinds.setdefault(re.sub(r"\(\d+\)", "", node.path), []).append(node)
    tables = [nodes for nodes in kinds.values() if any(node.value.ndim == 2 for node in nodes)]
    fitting = [nodes for nodes in tables if any(n.value.ndim == 2 and width in n.value.shape for n in nodes)]
    if len(choices := fitting or tables) > 1:
        paths = [nodes[0].path.partition("(")[0] if len(nodes) > 1 else nodes[0].path for nodes in choices]
        raise InputError(f"There are several matrices ({', '.join(paths)}). Choose one as FILE::{paths[0]}.")
    return choices[0] if choices else []


def _table(channels: dict[str, Any], wanted: Wanted) -> Table:
    # Reading has squeezed an experiment of one row to scalars, or its matrix to a vector.
    if "" not in channels:
        readable = {key: value for key, value in channels.items() if value is not OBJECT}
        scalars = {key: [v] for key, v in readable.items() if not isinstance(v, list) and np.ndim(v) == 0}
        return mapping_columns(readable | scalars, wanted)
    matrix = oriented(np.atleast_2d(channels[""]), wanted)
    names = wanted.names_for(matrix.shape[1])
    outer = [name for name in channels if name and not matching_columns(name, names)]
    columns = [*matrix.T, *(channels[name] for name in outer)]
    return select_columns([*names, *outer], columns.__getitem__, wanted)
