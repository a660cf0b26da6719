"""This module has the receiver. Its iteration, receive() and acknowledge() are in the extension."""

from __future__ import annotations

import datetime
from collections.abc import Sequence
from typing import TypeVar, Union

from . import _weir
from ._handle import Handle, Path, Settings, keeping, patience_after

Start = Union[int, str, datetime.datetime]
_Self = TypeVar("_Self")


def _to_text(start: Start) -> str:
    return start.astimezone().isoformat() if isinstance(start, datetime.datetime) else str(start)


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
        conf: Path | None = None,
        settings: Settings = None,
        timeout: float | None = None,
    ) -> None:
        if start is not None:
            settings = {**(settings or {}), "receiver.from": _to_text(start)}
        if group is not None:
            settings = {**(settings or {}), "receiver.group": group}
        self._auto_ack = bool(auto_ack)
        self._start(_weir.RECEIVER, stream, address, conf, settings, timeout, name=name)

    def seek(self, start: Start) -> None:
        """Goes on from a position, a time, an age such as "-10min", "start", "oldest" or "end"."""
        self._seek(_to_text(start))

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with keeping(error):
            self.close(patience_after(error))
