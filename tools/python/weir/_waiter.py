"""This module makes a handle's calls from asyncio: it tries each, and awaits the descriptor."""

from __future__ import annotations

import asyncio
import math
from collections.abc import Callable
from typing import TypeVar

from . import _weir
from ._errors import Timeout

Result = TypeVar("Result")

# Seconds for which calls that never have to wait may keep the loop from its other tasks.
_TURN = 0.005
# A call that times out clears the descriptor, which may just have been set for another task's. So
# those others try again after this many seconds.
_RECHECK = 0.02


def _settle(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


class Waiter:
    """Lets any number of tasks wait for one handle. A cancelled call has had no effect."""

    def __init__(self, handle: _weir.Handle) -> None:
        self._handle = handle
        self._futures: list[asyncio.Future[None]] = []
        self._reader: tuple[asyncio.AbstractEventLoop, int] | None = None
        self._turn_end = 0.0

    async def call(self, attempt: Callable[[float], Result], timeout: float | None) -> Result:
        """Repeats `attempt(0)` until it no longer raises Timeout. Nothing is awaited after that."""
        if timeout is not None and not timeout >= 0:
            raise ValueError("a timeout is None, or seconds from 0 up")
        loop = asyncio.get_running_loop()
        deadline = math.inf if timeout is None else loop.time() + timeout
        if loop.time() > self._turn_end:
            await asyncio.sleep(0)
            self._turn_end = loop.time() + _TURN
        while True:
            try:
                return attempt(0)
            except Timeout:
                if self._futures:
                    loop.call_later(_RECHECK, _settle, self._futures[0])
                if loop.time() >= deadline:
                    raise
            await self._sleep(loop, deadline)
            self._turn_end = loop.time() + _TURN

    async def _sleep(self, loop: asyncio.AbstractEventLoop, deadline: float) -> None:
        if self._reader is None:
            fd = self._handle.fileno()
            loop.add_reader(fd, self.wake_all)
            self._reader = loop, fd
        future = loop.create_future()
        self._futures.append(future)
        timer = loop.call_at(deadline, _settle, future) if deadline < math.inf else None
        try:
            await future
        finally:
            if timer is not None:
                timer.cancel()
            if future in self._futures:
                self.wake_all()

    def wake_all(self) -> None:
        """Has every task try again. This must precede closing the descriptor."""
        if self._reader is not None:
            loop, fd = self._reader
            self._reader = None
            loop.remove_reader(fd)
        futures, self._futures = self._futures, []
        for future in futures:
            _settle(future)
