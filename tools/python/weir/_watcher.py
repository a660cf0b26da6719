"""This module watches for the streams that match a pattern, by blocking or with asyncio."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar

from . import _weir
from ._asyncio import _AsyncHandle
from ._handle import Handle, Path, Settings, keeping, patience_after

_Self = TypeVar("_Self")


class _Names(Handle, _weir.Receiver):
    """A handle whose messages are the names of streams."""


class Watcher:
    """Gives a `for` loop the name of each stream that matches a pattern, such as "run-*".

    It gives those that exist, and then each that is made or reopened, for ever. With a `name`, the
    broker keeps the pattern: retention waits for the Receiver of that name on every such stream,
    and those that it has finished are left out. The other arguments are as for a Sender.
    """

    def __init__(
        self,
        pattern: str | None = None,
        address: str | Sequence[str] | None = None,
        *,
        name: str | None = None,
        conf: Path | None = None,
        settings: Settings = None,
        timeout: float | None = None,
    ) -> None:
        self._names = _Names()
        self._names._start(_weir.WATCHER, pattern, address, conf, settings, timeout, name=name)

    def receive(self, timeout: float | None = None) -> str:
        """Returns the next stream's name."""
        return bytes(self._names.receive(timeout).data).decode()

    def wait_connected(self, timeout: float | None = None) -> None:
        """Waits until the broker has accepted a watcher that was opened with a timeout of 0."""
        self._names.wait_connected(timeout)

    def fileno(self) -> int:
        """A descriptor that becomes readable once a call that raised Timeout may succeed."""
        return self._names.fileno()

    @property
    def closed(self) -> bool:
        """Whether it has been closed."""
        return self._names.closed

    def close(self, timeout: float | None = None) -> None:
        """Leaves the broker, which goes on keeping the pattern of a watcher with a name."""
        self._names.close(timeout)

    def __iter__(self: _Self) -> _Self:
        return self

    def __next__(self) -> str:
        return self.receive()

    def __enter__(self: _Self) -> _Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with keeping(error):
            self.close(patience_after(error))


class AsyncWatcher(_AsyncHandle):
    """A Watcher for `async for`. A receive that is cancelled has taken no name."""

    def __init__(
        self,
        pattern: str | None = None,
        address: str | Sequence[str] | None = None,
        *,
        name: str | None = None,
        conf: Path | None = None,
        settings: Settings = None,
        timeout: float | None = None,
    ) -> None:
        self._watcher = Watcher(
            pattern, address, name=name, conf=conf, settings=settings, timeout=0
        )
        super().__init__(self._watcher._names, timeout)

    async def receive(self, timeout: float | None = None) -> str:
        """As Watcher.receive()."""
        return await self._waiter.call(self._watcher.receive, timeout)

    def __aiter__(self: _Self) -> _Self:
        return self

    async def __anext__(self) -> str:
        return await self.receive()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with keeping(error):
            await self.close(patience_after(error))
