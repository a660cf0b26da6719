"""This module writes NumPy's types as text, and reads that text without trusting it.

A plain type is its `dtype.str`, such as "<u2". A structured one is JSON:

    {"names": ["x", "y"], "formats": ["<f4", [">i2", [2, 3]]], "offsets": [0, 4], "itemsize": 16}

Each format is a plain type, another such object, or a pair of a format and its shape.
"""

from __future__ import annotations

import functools
import json
import math
import re
from typing import Any

import numpy

from ._errors import BadMessage

# NumPy's own parser takes much more, such as pointers to objects and units that divide by zero.
_PLAIN = re.compile(
    r"[<>|=]?([biufcSUV][0-9]{1,9}|[mM]8(\[([1-9][0-9]{0,8})?[A-Za-z]{1,2}\])?)"
    r"|bool|(u?int|float|complex)[0-9]{1,3}"
)
# No message is larger, and NumPy's sums of sizes stay clear of overflow.
_BYTES_MAX = 1 << 30


def _to_json(dtype: numpy.dtype[Any]) -> Any:
    if dtype.subdtype is not None:
        return [_to_json(dtype.subdtype[0]), dtype.subdtype[1]]
    if dtype.names is None or dtype.fields is None:
        return dtype.str
    fields = [dtype.fields[name] for name in dtype.names]
    described: dict[str, Any] = {
        "names": dtype.names,
        "formats": [_to_json(field[0]) for field in fields],
        "offsets": [field[1] for field in fields],
        "itemsize": dtype.itemsize,
    }
    if any(len(field) > 2 for field in fields):
        described["titles"] = [field[-1] if len(field) > 2 else None for field in fields]
    return described


def _check_size(size: Any) -> int:
    if type(size) is not int or not 0 <= size <= _BYTES_MAX:
        raise ValueError("a size is out of range")
    return size


def _from_json(value: Any) -> numpy.dtype[Any]:
    if isinstance(value, str):
        if not _PLAIN.fullmatch(value):
            raise ValueError("it is no plain type")
        plain = numpy.dtype(value)
        _check_size(plain.itemsize)
        return plain
    if isinstance(value, list):
        element, lengths = value
        base, shape = _from_json(element), tuple(map(_check_size, lengths))
        _check_size(math.prod(max(size, 1) for size in (base.itemsize, *shape)))
        if base.itemsize == 0:
            raise ValueError("an array in it has items of no size")
        return numpy.dtype((base, shape))
    formats = [_from_json(each) for each in value["formats"]]
    offsets = [_check_size(each) for each in value["offsets"]]
    itemsize = _check_size(value["itemsize"])
    if any(offset + each.itemsize > itemsize for offset, each in zip(offsets, formats)):
        raise ValueError("a field lies outside its item")
    fields: Any = {key: value[key] for key in ("names", "titles") if key in value}
    fields.update(formats=formats, offsets=offsets, itemsize=itemsize)
    structured: numpy.dtype[Any] = numpy.dtype(fields)
    return structured


@functools.lru_cache(maxsize=64)
def decode(stored: bytes) -> numpy.dtype[Any]:
    try:
        text = stored.decode()
        return _from_json(json.loads(text) if text.startswith("{") else text)
    except (ValueError, TypeError, LookupError, OverflowError, RecursionError) as error:
        raise BadMessage(f"the dtype {stored[:80]!r} cannot be used: {error}") from None


@functools.lru_cache(maxsize=64)
def encode(dtype: numpy.dtype[Any]) -> str:
    if dtype.hasobject:
        raise TypeError("an array of Python objects cannot be sent; give it a dtype of fixed size")
    described = _to_json(dtype)
    text = described if isinstance(described, str) else json.dumps(described, separators=(",", ":"))
    try:
        if decode(text.encode()) == dtype:
            return text
    except BadMessage:
        pass
    raise TypeError(f"a receiver could not rebuild the dtype {dtype}; send a view as another")
