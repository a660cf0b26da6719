"""This module has the sender. Its send() is in the extension."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, overload

from . import _tensors, _weir
from ._buffers import array_layout
from ._handle import Handle, Path, Settings, keeping, patience_after
from ._loan import Loan

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

_Self = TypeVar("_Self")


def reason_of(error: BaseException) -> str:
    """Returns what receivers are told of a stream that an exception has aborted."""
    try:
        text = str(error)
    except Exception:
        text = ""
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


class Sender(Handle, _weir.Sender):
    """Sends messages to a stream. Leaving its `with` ends the stream, and an exception aborts it.

    `keep_open` leaves the stream open for another sender. `resume` continues the last sender's
    input exactly, from `position`. `conf` and `settings` are the daemons' file and keys. It waits
    up to `timeout` for the broker, or with 0 connects in the background. With `gpu`, it takes the
    rails and cores that are nearest to the GPU of that number.
    """

    def __init__(
        self,
        stream: str | None = None,
        address: str | Sequence[str] | None = None,
        *,
        keep_open: bool = False,
        resume: bool = False,
        gpu: int | None = None,
        conf: Path | None = None,
        settings: Settings = None,
        timeout: float | None = None,
    ) -> None:
        if keep_open:
            settings = {**(settings or {}), "sender.on_eof": "keep_open"}
        if gpu is not None:
            settings = {**(settings or {}), "sender.gpu": gpu}
        flags = _weir.RESUME if resume else 0
        self._has_ended = False
        self._start(_weir.SENDER, stream, address, conf, settings, timeout, flags=flags)

    @property
    def durable_position(self) -> int:
        """All messages before this position are durable."""
        return self._progress()[1]

    @overload
    def loan(
        self, shape: int, *, meta: Mapping[str, Any] | None = None, timeout: float | None = None
    ) -> Loan[memoryview]: ...

    @overload
    def loan(
        self,
        shape: int | Sequence[int],
        dtype: DTypeLike,
        *,
        meta: Mapping[str, Any] | None = None,
        timeout: float | None = None,
    ) -> Loan[NDArray[Any]]: ...

    def loan(
        self,
        shape: int | Sequence[int],
        dtype: DTypeLike = None,
        *,
        meta: Mapping[str, Any] | None = None,
        timeout: float | None = None,
    ) -> Loan[Any]:
        """Lends the memory that the NIC will read, for a `with` that fills all of it.

        That gives an array, or without a dtype a memoryview of so many bytes.
        """
        return Loan(self, shape, dtype, meta, timeout)

    def _send_tensor(
        self,
        data: Any,
        meta: Mapping[str, Any] | None,
        timeout: float | None,
        flags: int,
        cuda_stream: Any,
    ) -> int:
        """Does send() for an array on a GPU."""
        tensor = _tensors.export(data, cuda_stream)
        layout = array_layout(tensor.dtype, tensor.shape)
        with self._keeping(tensor):
            position = self._send_from_gpu(
                tensor.address, tensor.size, tensor.stream, layout, flags, meta, timeout
            )
        # DLPack does not say on which stream the program will next write to the array.
        if cuda_stream is None:
            self.wait_copied(position)
        return position

    def flush(self, position: int | None = None, timeout: float | None = None) -> None:
        """Waits until all that was sent is durable, or the message at a position and all before."""
        self._wait(_weir.DURABLE, position, timeout)

    def end(self, timeout: float | None = None) -> None:
        """Waits until all is durable, and ends the stream unless it is kept open."""
        self._end(None, timeout)
        self._has_ended = True

    def abort(self, reason: str, timeout: float | None = None) -> None:
        """Waits until all is durable, and ends the stream as incomplete."""
        self._end(reason.replace("\0", " ").encode(errors="replace").decode(), timeout)
        self._has_ended = True

    def __enter__(self: _Self) -> _Self:
        return self

    def _leave(self, error: BaseException | None, timeout: float | None) -> None:
        """Ends or aborts the stream, unless the program has done that or closed the sender."""
        if self._has_ended or self.closed:
            return
        if error is None:
            self.end(timeout)
        else:
            self.abort(reason_of(error), timeout)

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            with keeping(error):
                self._leave(error, patience_after(error))
                self._stop(patience_after(error))
        finally:
            self._free()
