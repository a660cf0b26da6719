"""This module has the receiver. Its iteration, receive() and acknowledge() are in the extension."""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from typing import Any, TypeVar, Union

from . import _tensors, _weir
from ._errors import Misuse
from ._handle import Handle, Path, Settings, keeping, patience_after
from ._message import Message

Start = Union[int, str, datetime.datetime]
_Self = TypeVar("_Self")


def _to_text(start: Start) -> str:
    return start.astimezone().isoformat() if isinstance(start, datetime.datetime) else str(start)


def _check_fit(message: Message, tensor: _tensors.Tensor) -> None:
    if not tensor.is_writable:
        raise Misuse("that array cannot be written to; give another")
    if message.dtype is None and len(message.data) != tensor.size:
        raise Misuse(f"the message has {len(message.data)} bytes, and the array {tensor.size}")
    if message.dtype is not None and (
        message.dtype != tensor.dtype
        or message.shape != tensor.shape
        or len(message.data) != tensor.size
    ):
        raise Misuse(
            f"the message is {message.shape} {message.dtype} in {len(message.data)} bytes, and the "
            f"array is {tensor.shape} {tensor.dtype}; give one that is alike"
        )


class Receiver(Handle, _weir.Receiver):
    """Gives a stream's messages to a `for` loop, which raises Incomplete after a gap or an abort.

    The broker keeps a cursor for each `name`, and the next receiver of that name goes on from
    there. `start` is another place to begin, as for seek(). With `auto_ack`, asking for a message
    acknowledges the one before. Receivers with one `group` share the messages, need no name, and
    stop once the group has finished the stream. The other arguments are as for a Sender.
    """

    def __init__(
        self,
        stream: str | None = None,
        address: str | Sequence[str] | None = None,
        *,
        name: str | None = None,
        group: str | None = None,
        start: Start | None = None,
        auto_ack: bool = True,
        gpu: int | None = None,
        conf: Path | None = None,
        settings: Settings = None,
        timeout: float | None = None,
    ) -> None:
        if start is not None:
            settings = {**(settings or {}), "receiver.from": _to_text(start)}
        if group is not None:
            settings = {**(settings or {}), "receiver.group": group}
        if gpu is not None:
            settings = {**(settings or {}), "receiver.gpu": gpu}
        self._auto_ack = bool(auto_ack)
        self._start(_weir.RECEIVER, stream, address, conf, settings, timeout, name=name)

    def seek(self, start: Start) -> None:
        """Goes on from a position, a time, an age such as "-10min", "start", "oldest" or "end"."""
        self._seek(_to_text(start))

    def copy_to_gpu(self, message: Message, out: Any, *, cuda_stream: Any = None) -> None:
        """Copies a message into an array on a GPU, of its shape and dtype, or for bytes, its size.

        With `cuda_stream` the copy is queued there, and not waited for.
        """
        if not isinstance(message, Message) or not _tensors.is_on_gpu(out):
            raise TypeError("this takes a message, and an array on a GPU that supports DLPack")
        tensor = _tensors.export(out, cuda_stream)
        _check_fit(message, tensor)
        with self._keeping(tensor):
            self._copy_to_gpu(message, tensor.address, tensor.size, tensor.stream)
        if cuda_stream is None:
            self.wait_copied(message.position)

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with keeping(error):
            self.close(patience_after(error))
