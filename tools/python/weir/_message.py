"""This module shows what a received message holds."""

from __future__ import annotations

import itertools
from typing import TYPE_CHECKING, Any

from . import _meta, _weir
from ._buffers import arrays

if TYPE_CHECKING:
    from numpy.typing import NDArray


class Message(_weir.Message):
    """A received message. It and its views stay valid and unchanged while they are referenced."""

    __slots__ = ()

    @property
    def meta(self) -> dict[str, Any]:
        """Its metadata, as a new dict at each use. That is empty if it has none."""
        return _meta.decode(self.raw_meta)

    @property
    def dtype(self) -> str | None:
        """The type of its items as the sender wrote it, such as "<u2"; None if it is no array."""
        return None if self._dtype is None else self._dtype.decode(errors="replace")

    @property
    def shape(self) -> tuple[int, ...] | None:
        """Its shape; None if it is no array."""
        return None if self._dtype is None else tuple(memoryview(self._shape).cast("Q"))

    @property
    def parts(self) -> list[memoryview]:
        """Views of its parts. A message that was not sent in parts has one."""
        data = self.data
        ends = list(itertools.accumulate(memoryview(self._parts).cast("I"))) or [len(data)]
        return [data[start:end] for start, end in zip([0, *ends], ends)]

    def array(self) -> NDArray[Any]:
        """Returns it as a read-only NumPy array, with no copy; of uint8 if it was sent as bytes."""
        dtype, shape = self._dtype, self.shape
        if dtype is None or shape is None:
            dtype, shape = b"|u1", (len(self.data),)
        array: NDArray[Any] = arrays().view(self, dtype, shape)
        return array

    def __repr__(self) -> str:
        return f"<weir.Message at position {self.position}, of {len(self.data)} bytes>"
