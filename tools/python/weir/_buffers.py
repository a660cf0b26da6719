"""This module finds the bytes and the layout of whatever a program sends."""

from __future__ import annotations

import functools
import re
import struct
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import TYPE_CHECKING, Any, Optional, Protocol, Union

from . import _tensors
from ._errors import Misuse, TooLarge

if TYPE_CHECKING:
    import numpy
    from _typeshed import ReadableBuffer
    from numpy.typing import NDArray

    class SupportsDLPack(Protocol):
        def __dlpack_device__(self) -> Any: ...

    Part = Union[ReadableBuffer, NDArray[Any], numpy.generic, SupportsDLPack]
    Data = Union[Part, Sequence[Part]]

# An array's dtype, its packed shape, and the packed lengths of a message's parts.
Layout = tuple[Optional[str], bytes, bytes]
PLAIN: Layout = (None, b"", b"")

# NumPy's kind for each of the struct module's codes.
_KINDS = {
    code: kind
    for codes, kind in {"?": "b", "bhilqn": "i", "BHILQN": "u", "efd": "f"}.items()
    for code in codes
}
_NATIVE = _tensors.NATIVE
_ORDERS = {"": _NATIVE, "@": _NATIVE, "=": _NATIVE, "<": "<", ">": ">", "!": ">"}


@functools.cache
def arrays() -> ModuleType:
    from . import _arrays

    return _arrays


def array_layout(dtype: str, shape: Sequence[int]) -> Layout:
    return dtype, struct.pack(f"={len(shape)}Q", *shape), b""


def _describe_view(view: memoryview) -> tuple[object, Layout]:
    if "O" in re.sub(r":[^:]*:", "", view.format):  # without the names of fields
        raise TypeError("a buffer of Python objects cannot be sent")
    flat = view.cast("B") if view.c_contiguous and view.nbytes > 0 else view.tobytes()
    order, kind = _ORDERS.get(view.format[:-1]), _KINDS.get(view.format[-1:])
    if order is None or kind is None or (view.ndim == 1 and view.format[-1] == "B"):
        return flat, PLAIN
    dtype = f"{order if view.itemsize > 1 else '|'}{kind}{view.itemsize}"
    return flat, array_layout(dtype, view.shape or ())


def _describe_one(data: Any) -> tuple[Any, Layout]:
    # A program that has an array has imported NumPy.
    loaded = sys.modules.get("numpy")
    if loaded is not None and isinstance(data, (loaded.ndarray, loaded.generic)):
        flat, dtype, shape = arrays().flatten(data)
        return flat, array_layout(dtype, shape)
    if _tensors.is_on_gpu(data):
        raise TypeError("an array on a GPU cannot be a part; send it as a message of its own")
    if _tensors.is_tensor(data):
        return _describe_one(arrays().from_tensor(data))
    try:
        view = memoryview(data)
    except TypeError:
        raise TypeError(
            f"a message is bytes, an array or another buffer, not a {type(data).__name__}"
        ) from None
    return _describe_view(view)


def describe(data: Any) -> tuple[object, Layout] | None:
    """Returns a contiguous buffer with the data's bytes, and what a receiver needs beside them.

    For an array on a GPU it returns None.
    """
    if _tensors.is_on_gpu(data):
        return None
    if not isinstance(data, (list, tuple)):
        return _describe_one(data)
    if not data:
        raise Misuse("a message of parts needs at least one")
    parts = [_describe_one(part)[0] for part in data]
    try:
        lengths = struct.pack(f"={len(parts)}I", *map(len, parts))
    except struct.error:
        raise TooLarge("a part has 4 GiB or more, and a message may have 1 GiB") from None
    return b"".join(parts), (None, b"", lengths)
