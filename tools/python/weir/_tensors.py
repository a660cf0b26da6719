"""This module takes arrays on a GPU through DLPack, and keeps each until its copy is over."""

from __future__ import annotations

import collections
import math
import operator
import sys
import threading
from typing import Any, NamedTuple

from . import _weir
from ._errors import Misuse

# DLPack's kinds of device: the host's memory, plain and pinned; and CUDA's, plain and managed.
_ON_HOST = (1, 3)
_ON_CUDA = (2, 13)
_LEGACY_DEFAULT_STREAM = 1

# NumPy's kind for each of DLPack's codes of a type.
_KINDS = {0: "i", 1: "u", 2: "f", 5: "c", 6: "b"}
_BFLOAT16 = (4, 16, 1)
NATIVE = "<" if sys.byteorder == "little" else ">"


class Tensor(NamedTuple):
    """Memory of a GPU that is ready for work on `stream`. It lasts as long as `capsule`."""

    capsule: object
    stream: int
    address: int
    size: int
    dtype: str
    shape: tuple[int, ...]
    is_writable: bool


def is_tensor(data: Any) -> bool:
    return hasattr(data, "__dlpack_device__")


def is_on_gpu(data: Any) -> bool:
    kind = data.__dlpack_device__()[0] if is_tensor(data) else _ON_HOST[0]
    if kind not in _ON_HOST + _ON_CUDA:
        raise TypeError(
            f"the array is on a device of DLPack's kind {int(kind)}, and only CUDA's are known; "
            "copy it to the host"
        )
    return kind in _ON_CUDA


def _number_of(stream: Any) -> int:
    """Takes a stream's handle, or the stream object of cuda-python, PyTorch or CuPy."""
    if hasattr(stream, "__cuda_stream__"):
        stream = stream.__cuda_stream__()[1]
    stream = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    number = 0 if stream is None else operator.index(stream)
    if number < 0:
        raise ValueError("cuda_stream is a CUDA stream, or its handle")
    return number or _LEGACY_DEFAULT_STREAM  # DLPack has no stream 0


def _dtype_of(code: int, bits: int, lanes: int) -> str:
    if (code, bits, lanes) == _BFLOAT16:
        return "bfloat16"
    if code not in _KINDS or bits % 8 != 0 or lanes != 1:
        raise TypeError("NumPy has no name for the array's type; view it as uint8")
    return f"{NATIVE if bits > 8 else '|'}{_KINDS[code]}{bits // 8}"


def _is_in_c_order(shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
    return 0 in shape or all(
        shape[axis] == 1 or stride == math.prod(shape[axis + 1 :])
        for axis, stride in enumerate(strides)
    )


def export(data: Any, cuda_stream: Any) -> Tensor:
    """Has the array's library put the stream behind its own work on the array."""
    stream = _number_of(cuda_stream)
    try:
        capsule = data.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:  # it is from before version 1
        capsule = data.__dlpack__(stream=stream)
    address, kind, shape, strides, is_read_only, is_copy = _weir.read_dlpack(capsule)
    if strides is not None and not _is_in_c_order(shape, strides):
        raise Misuse("an array on a GPU must be contiguous, in C order; make it so there")
    size = math.prod(shape) * kind[1] // 8
    is_writable = not (is_read_only or is_copy)
    return Tensor(capsule, stream, address, size, _dtype_of(*kind), shape, is_writable)


class Keeper:
    """Keeps a handle's tensors from being freed, and their memory reused, under a copy."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._kept: collections.deque[tuple[int, Tensor]] = collections.deque()

    def __bool__(self) -> bool:
        return bool(self._kept)

    def add(self, tensor: Tensor, queued: int, over: int) -> None:
        """Takes the handle's counts of copies, after the tensor's was queued."""
        with self._lock:
            self._kept.append((queued, tensor))
            self.drop(over)

    def drop(self, over: int) -> None:
        with self._lock:
            while self._kept and self._kept[0][0] <= over:
                self._kept.popleft()
