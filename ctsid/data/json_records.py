"""JSON and JSON Lines, as a tree of variables in which a list of records has become columns."""

import json
from itertools import chain
from typing import Any

import numpy as np

from ctsid.errors import InputError

_LONGEST_VECTOR = 4
"""A sample may hold a position or a quaternion."""


def json_variables(text: str) -> dict[str, Any]:
    try:
        tree = _variable(_parsed(text))
    except json.JSONDecodeError as error:
        raise InputError(f"The file is not valid JSON: {error}.") from None
    return tree if isinstance(tree, dict) else {"data": tree}


def _parsed(text: str) -> Any:
    """Several documents, one after another, are a list."""
    decoder, documents, end, text = json.JSONDecoder(), [], 0, text.rstrip()
    while end < len(text):
        while text[end].isspace():
            end += 1
        document, end = decoder.raw_decode(text, end)
        documents.append(document)
    return documents[0] if len(documents) == 1 else documents


def _variable(node: Any) -> Any:
    if isinstance(node, list):
        return _list(node)
    if not isinstance(node, dict):
        return node
    if isinstance(names := node.get("columns"), list) and isinstance(rows := node.get("data"), list):
        # A header and its rows, as databases and pandas' "split" give them.
        table = dict(zip(map(str, names), zip(*rows, strict=True), strict=True))
        return _variable({"index": node.get("index", [])} | {name: [*each] for name, each in table.items()})
    if _is_by_row(node):
        # pandas' default: for each column, its values by the rows' labels.
        index = {"index": _list([*next(iter(node.values()))])}
        return index | {name: _list([*column.values()]) for name, column in node.items()}
    return {key: _variable(value) for key, value in node.items()}


def _is_by_row(node: dict[str, Any]) -> bool:
    first = next(iter(node.values()), None)
    return (
        isinstance(first, dict)
        and all(label.lstrip("-")[:1].isdigit() for label in first)
        and not {dict, list} & set(map(type, first.values()))
        and all(isinstance(column, dict) and [*column] == [*first] for column in node.values())
    )


def _list(items: list[Any]) -> Any:
    kinds = set(map(type, items)) - {type(None)}
    if kinds == {dict}:
        return _records([item or {} for item in items])
    if kinds == {list}:
        rows = [item or [] for item in items]
        is_matrix = len(set(map(len, rows))) == 1 and not {dict, list} & set(map(type, chain(*rows)))
        return _list([*chain(*rows)]).reshape(len(rows), -1) if is_matrix else [*map(_variable, rows)]
    if kinds == {int} and None not in items:
        return np.array(items)  # A serial number may have more digits than a float.
    return np.array(items, float) if kinds <= {int, float, bool} else np.fromiter(items, object, len(items))


def _records(records: list[dict[str, Any]]) -> Any:
    """A key that a record lacks is a missing sample. Objects that hold series are experiments instead."""
    columns = {
        key: [each.get(key) for each in records] for key in dict.fromkeys(chain.from_iterable(records))
    }
    longest = max((len(value) for value in records[0].values() if isinstance(value, list)), default=0)
    if longest > _LONGEST_VECTOR:
        return [*map(_variable, records)]
    return {key: _list(values) for key, values in columns.items()}
