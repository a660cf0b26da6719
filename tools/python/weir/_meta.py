"""This module turns a message's metadata into a JSON object, and back."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from ._errors import BadMessage


def _simplify(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "tolist"):  # NumPy's numbers and arrays
        simple = value.tolist()
        if type(simple) is not type(value):
            return simple
    raise TypeError(f"meta is stored as JSON, which cannot hold a {type(value).__name__}")


_encoder = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=_simplify)


def encode(meta: Mapping[str, Any]) -> bytes:
    if not isinstance(meta, (dict, Mapping)):
        raise TypeError(f"meta must be a dict, not a {type(meta).__name__}")
    return _encoder.encode(meta).encode() if meta else b""


def decode(stored: bytes) -> dict[str, Any]:
    try:
        meta = json.loads(stored.decode()) if stored else {}
    except (ValueError, RecursionError) as error:
        raise BadMessage(f"the metadata is not JSON ({error}); see raw_meta") from None
    if not isinstance(meta, dict):
        raise BadMessage("the metadata is not a JSON object; see raw_meta")
    return meta
