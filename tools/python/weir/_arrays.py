"""This module is all that touches NumPy's arrays. It is imported only once one is needed."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

import numpy

from . import _dtypes
from ._errors import BadMessage

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray


def flatten(data: Any) -> tuple[object, str, tuple[int, ...]]:
    """Returns the bytes in C order, the dtype and the shape of an array or one of its scalars."""
    if type(data) is not numpy.ndarray and isinstance(data, numpy.ma.MaskedArray):
        raise TypeError("a masked array would lose its mask; send array.filled()")
    array = numpy.asarray(data)
    dtype = _dtypes.encode(array.dtype)
    flat = array.ravel().view(numpy.uint8) if array.nbytes > 0 else b""
    return flat, dtype, array.shape


def from_tensor(data: Any) -> NDArray[Any]:
    """Returns a view of another library's array in the host's memory."""
    return numpy.asarray(data) if hasattr(data, "__array__") else numpy.from_dlpack(data)


def plan(shape: tuple[int, ...], like: DTypeLike) -> tuple[int, str, tuple[int, ...]]:
    """Returns the size, dtype and shape that numpy.empty() would give for these."""
    item = numpy.empty(0, like)
    shape += item.shape[1:]
    return math.prod(shape) * item.itemsize, _dtypes.encode(item.dtype), shape


def view(holding: Any, stored_dtype: bytes, shape: tuple[int, ...]) -> NDArray[Any]:
    """Returns an array over a holding, which it keeps alive."""
    dtype = _dtypes.decode(stored_dtype)
    if dtype.names is not None:
        dtype = _dtypes.decode.__wrapped__(stored_dtype)  # its own, as a program can rename fields
    size = holding.data.nbytes
    if math.prod(shape) * dtype.itemsize != size:
        raise BadMessage(f"the message has {size} bytes, and is no array of {shape} {dtype}")
    try:
        return numpy.ndarray(shape, dtype, holding)
    except (ValueError, TypeError, OverflowError) as error:
        raise BadMessage(f"the message is no array of {shape} {dtype}: {error}") from None
