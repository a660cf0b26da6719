"""These are the types of the C extension."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from . import _message
from ._buffers import Data, Layout

_Self = TypeVar("_Self")

VERSION: str

SENDER: int
RECEIVER: int
LIST: int
STAT: int
DELETE: int
WATCHER: int

RESUME: int

CONNECTED: int
DURABLE: int
COPIED: int

NOT_STORED: int
MAYBE_STORED: int
STORED: int

END: int
INCOMPLETE: int
TIMEOUT: int
MISUSE: int
NO_MEMORY: int
NO_BUFFER: int
TOO_LARGE: int
SETTINGS: int
AWAY: int
REFUSED: int
FORKED: int
CLOSED: int

def configure(
    message_type: type[Message],
    make_error: Callable[[int, int, str], BaseException],
    describe: Callable[[Any], tuple[object, Layout] | None],
    encode_meta: Callable[[Mapping[str, Any]], bytes],
    /,
) -> None: ...
def note_fork() -> None: ...
def read_dlpack(
    capsule: object, /
) -> tuple[int, tuple[int, int, int], tuple[int, ...], tuple[int, ...] | None, bool, bool]: ...

class Holding:
    @property
    def data(self) -> memoryview: ...
    @property
    def position(self) -> int: ...
    @property
    def is_copy(self) -> bool: ...

class Loan(Holding): ...

class Message(Holding):
    @property
    def time_ns(self) -> int: ...
    @property
    def after_gap(self) -> bool: ...
    @property
    def is_broadcast(self) -> bool: ...
    @property
    def raw_meta(self) -> bytes: ...
    @property
    def _dtype(self) -> bytes | None: ...
    @property
    def _shape(self) -> bytes: ...
    @property
    def _parts(self) -> bytes: ...

class Handle:
    @property
    def closed(self) -> bool: ...
    def fileno(self) -> int: ...
    def _open(
        self,
        role: int,
        stream: bytes | None,
        address: bytes | None,
        name: bytes | None,
        conf: bytes | None,
        settings: tuple[bytes, ...],
        flags: int,
        /,
    ) -> None: ...
    def _wait(self, stage: int, position: int | None, timeout: float | None, /) -> None: ...
    def _stop(self, timeout: float | None, /) -> None: ...
    def _settle(self) -> None: ...
    def _leave_session(self) -> None: ...
    def _progress(self) -> tuple[int, int, int, int]: ...

class Sender(Handle):
    def send(
        self,
        data: Data,
        meta: Mapping[str, Any] | None = None,
        timeout: float | None = None,
        *,
        broadcast: bool = False,
        cuda_stream: Any = None,
    ) -> int: ...
    def _send_from_gpu(
        self,
        address: int,
        size: int,
        stream: int,
        layout: Layout,
        flags: int,
        meta: Mapping[str, Any] | None,
        timeout: float | None,
        /,
    ) -> int: ...
    def _loan(self, size: int, timeout: float | None, /) -> Loan: ...
    def _send_loan(
        self, loan: Loan, layout: Layout, meta: Mapping[str, Any] | None, timeout: float | None, /
    ) -> int: ...
    def _end(self, abort_reason: str | None, timeout: float | None, /) -> None: ...

class Receiver(Handle):
    _auto_ack: bool
    def __iter__(self: _Self) -> _Self: ...
    def __next__(self) -> _message.Message: ...
    def receive(self, timeout: float | None = None) -> _message.Message: ...
    def acknowledge(self, message: _message.Message | None = None) -> None: ...
    def reject(self, message: _message.Message) -> None: ...
    def extend(self) -> None: ...
    def _copy_to_gpu(
        self, message: _message.Message, address: int, size: int, stream: int, /
    ) -> None: ...
    def _seek(self, start: str, /) -> None: ...
