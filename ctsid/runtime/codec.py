"""Values to standard JSON plus named arrays, and back, without losing a bit.

What JSON cannot hold becomes a one-key object: `{"$array": name}`, `{"$float": "inf"}`,
`{"$pairs": [[key, value], ...]}` for a mapping whose keys are not plain text, or `{"$text": hex}` for text
that is not valid Unicode, such as the name of a file in another encoding.
"""

import math
import re
from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
import numpy as np

Value = TypeVar("Value")

_SURROGATE = re.compile("[\ud800-\udfff]")


def encode(value: object) -> tuple[Any, dict[str, np.ndarray]]:
    """The value as a JSON tree, and the arrays that it refers to, each named after its field."""
    found: list[np.ndarray] = []
    arrays: dict[str, np.ndarray] = {}

    def set_aside(leaf: object) -> object:
        if isinstance(leaf, np.generic):
            return leaf.item()
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "biufc":
            # msgspec lets only builtin types through, so a bytearray stands in for the array.
            found.append(leaf)
            return bytearray(b"%d" % (len(found) - 1))
        what = f"an array of {leaf.dtype}" if isinstance(leaf, np.ndarray) else type(leaf).__name__
        raise TypeError(f"Cannot store {what}: only Structs, containers, scalars and numeric arrays.")

    def convert(node: Any, field: str) -> Any:
        if isinstance(node, float):
            return node if math.isfinite(node) else {"$float": repr(node)}
        if isinstance(node, str) and _SURROGATE.search(node):
            return {"$text": node.encode(errors="surrogatepass").hex()}
        if isinstance(node, list | tuple):
            return [convert(child, field) for child in node]
        if isinstance(node, dict):
            if all(map(_is_plain, node)):
                return {key: convert(child, key) for key, child in node.items()}
            return {"$pairs": convert(list(node.items()), field)}
        if isinstance(node, bytearray):
            name = field if re.fullmatch("[a-z][a-z0-9_]{0,40}", field) else "array"
            name = f"{name}-{len(arrays)}" if name in arrays else name
            arrays[name] = found[int(node)]
            return {"$array": name}
        return node

    tree = msgspec.to_builtins(value, enc_hook=set_aside, builtin_types=(bytearray,))
    return convert(tree, "array"), arrays


def decode(tree: Any, arrays: Mapping[str, np.ndarray], kind: type[Value]) -> Value:
    """The value that `encode` took apart. Raises `msgspec.ValidationError` if it is not a `kind`.

    A kind whose stored form has changed has a class method `upgraded`, which gets the plain tree first.
    """

    def restore(node: Any) -> Any:
        if isinstance(node, list):
            return [restore(child) for child in node]
        if not isinstance(node, dict):
            return node
        if "$array" in node:
            return arrays[node["$array"]]
        if "$float" in node:
            return float(node["$float"])
        if "$text" in node:
            return bytes.fromhex(node["$text"]).decode(errors="surrogatepass")
        if "$pairs" in node:
            return {_hashable(key): child for key, child in restore(node["$pairs"])}
        return {key: restore(child) for key, child in node.items()}

    plain, upgraded = restore(tree), getattr(kind, "upgraded", None)
    return msgspec.convert(upgraded(plain) if upgraded else plain, kind)


def _is_plain(key: object) -> bool:
    return isinstance(key, str) and not key.startswith("$") and not _SURROGATE.search(key)


def _hashable(key: Any) -> Any:
    return tuple(map(_hashable, key)) if isinstance(key, list) else key
