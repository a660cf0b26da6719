"""This module has the sender and the receiver for asyncio. Each wraps the one that blocks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Generic, TypeVar, overload

from ._errors import EndOfStream
from ._handle import Handle, Path, Settings, keeping, patience_after
from ._loan import BaseLoan, View
from ._message import Message
from ._receiver import Receiver, Start
from ._sender import Sender
from ._waiter import Waiter

if TYPE_CHECKING:
    from numpy.typing import DTypeLike, NDArray

    from ._buffers import Data

_Self = TypeVar("_Self", bound="_AsyncHandle")


class _AsyncHandle:
    def __init__(self, handle: Handle, timeout: float | None) -> None:
        self._handle = handle
        self._waiter = Waiter(handle)
        self._connect_timeout = timeout

    @property
    def position(self) -> int:
        """The position of the next message to be sent or received."""
        return self._handle.position

    @property
    def closed(self) -> bool:
        """Whether it has been closed."""
        return self._handle.closed

    async def wait_connected(self, timeout: float | None = None) -> None:
        """Waits until the broker has accepted it, as `async with` does."""
        await self._waiter.call(self._handle.wait_connected, timeout)

    async def wait_copied(self, position: int | None = None, timeout: float | None = None) -> None:
        """Waits until all copies from or to a GPU are over, or those up to a message's position."""
        await self._waiter.call(lambda now: self._handle.wait_copied(position, now), timeout)

    async def close(self, timeout: float | None = None) -> None:
        """As the blocking close(). Tasks that wait for this handle get Closed."""
        try:
            self._waiter.wake_all()
            await self._waiter.call(self._handle._stop, timeout)
        finally:
            self._free()

    def _free(self) -> None:
        self._waiter.wake_all()
        self._handle._free()

    async def __aenter__(self: _Self) -> _Self:
        try:
            if self._connect_timeout != 0:
                await self.wait_connected(self._connect_timeout)
        except BaseException:
            self._free()
            raise
        return self


class AsyncLoan(BaseLoan, Generic[View]):
    """A Loan for `async with`."""

    _waiter: Waiter

    async def __aenter__(self) -> View:
        view: View = await self._waiter.call(self._borrow, self._timeout)
        return view

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        holding = self._seal()
        if error is None:
            await self._waiter.call(lambda now: self._send(holding, now), self._timeout)


class AsyncSender(_AsyncHandle):
    """A Sender whose calls are awaited. A send that is cancelled has sent nothing."""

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
        self._sender = Sender(
            stream,
            address,
            keep_open=keep_open,
            resume=resume,
            gpu=gpu,
            conf=conf,
            settings=settings,
            timeout=0,
        )
        super().__init__(self._sender, timeout)

    @property
    def durable_position(self) -> int:
        """All messages before this position are durable."""
        return self._sender.durable_position

    async def send(
        self,
        data: Data,
        meta: Mapping[str, Any] | None = None,
        timeout: float | None = None,
        *,
        broadcast: bool = False,
        cuda_stream: Any = None,
    ) -> int:
        """As Sender.send()."""
        return await self._waiter.call(
            lambda now: self._sender.send(
                data, meta, now, broadcast=broadcast, cuda_stream=cuda_stream
            ),
            timeout,
        )

    @overload
    def loan(
        self, shape: int, *, meta: Mapping[str, Any] | None = None, timeout: float | None = None
    ) -> AsyncLoan[memoryview]: ...

    @overload
    def loan(
        self,
        shape: int | Sequence[int],
        dtype: DTypeLike,
        *,
        meta: Mapping[str, Any] | None = None,
        timeout: float | None = None,
    ) -> AsyncLoan[NDArray[Any]]: ...

    def loan(
        self,
        shape: int | Sequence[int],
        dtype: DTypeLike = None,
        *,
        meta: Mapping[str, Any] | None = None,
        timeout: float | None = None,
    ) -> AsyncLoan[Any]:
        """As Sender.loan(), for `async with`."""
        loan: AsyncLoan[Any] = AsyncLoan(self._sender, shape, dtype, meta, timeout)
        loan._waiter = self._waiter
        return loan

    async def flush(self, position: int | None = None, timeout: float | None = None) -> None:
        """As Sender.flush(). It does not wait for what other tasks send meanwhile."""
        if position is None and self.position > self.durable_position:
            position = self.position - 1
        await self._waiter.call(lambda now: self._sender.flush(position, now), timeout)

    async def end(self, timeout: float | None = None) -> None:
        """As Sender.end()."""
        await self._waiter.call(self._sender.end, timeout)

    async def abort(self, reason: str, timeout: float | None = None) -> None:
        """As Sender.abort()."""
        await self._waiter.call(lambda now: self._sender.abort(reason, now), timeout)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        timeout = patience_after(error)
        try:
            with keeping(error):
                await self._waiter.call(lambda now: self._sender._leave(error, now), timeout)
                await self.close(timeout)
        finally:
            self._free()


class AsyncReceiver(_AsyncHandle):
    """A Receiver for `async for`. A receive that is cancelled has taken no message."""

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
        self._receiver = Receiver(
            stream,
            address,
            name=name,
            group=group,
            start=start,
            auto_ack=auto_ack,
            gpu=gpu,
            conf=conf,
            settings=settings,
            timeout=0,
        )
        super().__init__(self._receiver, timeout)

    async def receive(self, timeout: float | None = None) -> Message:
        """As Receiver.receive()."""
        return await self._waiter.call(self._receiver.receive, timeout)

    def copy_to_gpu(self, message: Message, out: Any, *, cuda_stream: Any = None) -> None:
        """As Receiver.copy_to_gpu(). Without `cuda_stream`, the loop waits for the copy."""
        self._receiver.copy_to_gpu(message, out, cuda_stream=cuda_stream)

    def acknowledge(self, message: Message | None = None) -> None:
        """As Receiver.acknowledge(), which never waits."""
        self._receiver.acknowledge(message)

    def reject(self, message: Message) -> None:
        """As Receiver.reject(), which never waits."""
        self._receiver.reject(message)

    def extend(self) -> None:
        """As Receiver.extend(), which never waits."""
        self._receiver.extend()

    def seek(self, start: Start) -> None:
        """As Receiver.seek(), which never waits."""
        self._receiver.seek(start)

    def __aiter__(self: _Self) -> _Self:
        return self

    async def __anext__(self) -> Message:
        try:
            return await self.receive()
        except EndOfStream:
            raise StopAsyncIteration from None

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        with keeping(error):
            await self.close(patience_after(error))
