"""This module lends a sender's buffers to the program, to be filled in place."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from . import _weir
from ._buffers import PLAIN, array_layout, arrays
from ._errors import Misuse, TooLarge

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

View = TypeVar("View")


class BaseLoan:
    """The steps of a loan, which Loan and AsyncLoan take in their own ways."""

    def __init__(
        self,
        sender: _weir.Sender,
        shape: int | Sequence[int],
        dtype: DTypeLike,
        meta: Mapping[str, Any] | None,
        timeout: float | None,
    ) -> None:
        self.meta = meta
        """The message's metadata. It may be set or changed until the loan is sent."""
        self.position: int | None = None
        """The message's position, once it is sent."""
        self.is_copy = False
        """Whether it got ordinary memory, since the program holds all of the sender's buffers."""
        self._sender = sender
        self._timeout = timeout
        self._holding: _weir.Loan | None = None
        self._view: Any = None

        lengths = shape if isinstance(shape, Sequence) else (shape,)
        self._shape = tuple(map(operator.index, lengths))
        if not all(0 <= length < 1 << 63 for length in self._shape):
            raise Misuse(f"a loan cannot have the shape {self._shape}")
        if dtype is not None:
            self._size, text, self._shape = arrays().plan(self._shape, dtype)
            self._layout = array_layout(text, self._shape)
        elif len(self._shape) == 1:
            self._size, self._layout = self._shape[0], PLAIN
        else:
            raise Misuse("a loan with a shape needs a dtype")
        if self._size >= 1 << 63:
            raise TooLarge(f"a loan of {self._size} bytes is larger than any message")

    def _borrow(self, timeout: float | None) -> Any:
        if self._holding is not None:
            raise Misuse("this loan is already open")
        holding = self._sender._loan(self._size, timeout)
        dtype = self._layout[0]
        view = (
            holding.data if dtype is None else arrays().view(holding, dtype.encode(), self._shape)
        )
        self._holding, self._view = holding, view
        self.position, self.is_copy = None, holding.is_copy
        return view

    def _seal(self) -> _weir.Loan:
        """Ends the writing, and leaves it to the program's own references to keep the buffer."""
        holding, view = self._holding, self._view
        if holding is None:
            raise Misuse("this loan is not open")
        self._holding = self._view = None
        if isinstance(view, memoryview):
            # A memoryview cannot be made read-only, nor be released while it is exported.
            with contextlib.suppress(BufferError):
                view.release()
        else:
            view.flags.writeable = False
        return holding

    def _send(self, holding: _weir.Loan, timeout: float | None) -> None:
        self.position = self._sender._send_loan(holding, self._layout, self.meta, timeout)


class Loan(BaseLoan, Generic[View]):
    """`with` gives a buffer of the sender's, and sends it on leaving, except by an exception."""

    def __enter__(self) -> View:
        view: View = self._borrow(self._timeout)
        return view

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        holding = self._seal()
        if error is None:
            self._send(holding, self._timeout)
