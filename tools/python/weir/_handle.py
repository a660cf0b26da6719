"""This module opens handles, and closes those that a program drops or leaves open at its exit."""

from __future__ import annotations

import atexit
import contextlib
import os
import sys
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Optional, Union

from . import _errors, _tensors, _weir

Path = Union[str, "os.PathLike[str]"]
Value = Union[bool, int, float, Path, Sequence[str]]
Settings = Optional[Mapping[str, Value]]

# Seconds that a handle may take to leave the broker once its program has been told to stop.
_GRACE = 1.0

_open_handles: weakref.WeakSet[Handle] = weakref.WeakSet()


def patience_after(error: BaseException | None) -> float | None:
    """Returns the timeout for cleaning up. Ctrl-C or a cancelled task must not wait for long."""
    is_interrupt = error is not None and not isinstance(
        error, (Exception, SystemExit, GeneratorExit)
    )
    return _GRACE if is_interrupt else None


@contextlib.contextmanager
def keeping(error: BaseException | None) -> Iterator[None]:
    """Keeps a failure to clean up from hiding the exception that caused the cleaning."""
    try:
        yield
    except _errors.Error:
        if error is None:
            raise


def _to_text(value: Value) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, (list, tuple)):
        return ",".join(map(_to_text, value))
    if value is None:
        raise TypeError("a setting cannot be None; leave it out")
    return str(value)


def _to_bytes(value: Value | None) -> bytes | None:
    return None if value is None else os.fsencode(_to_text(value))


class Handle(_weir.Handle):
    """What senders and receivers have in common."""

    _keeper: _tensors.Keeper | None = None

    def _start(
        self,
        role: int,
        stream: str | None,
        address: str | Sequence[str] | None,
        conf: Path | None,
        settings: Settings,
        timeout: float | None,
        name: str | None = None,
        flags: int = 0,
    ) -> None:
        pairs = tuple(
            os.fsencode(f"{key}={_to_text(value)}") for key, value in (settings or {}).items()
        )
        self._open(
            role,
            _to_bytes(stream),
            _to_bytes(address),
            _to_bytes(name),
            _to_bytes(conf),
            pairs,
            flags,
        )
        self._keeper = _tensors.Keeper()
        _open_handles.add(self)
        try:
            if timeout != 0:
                self.wait_connected(timeout)
        except BaseException:
            self._free()
            raise

    def wait_connected(self, timeout: float | None = None) -> None:
        """Waits until the broker has accepted a handle that was opened with a timeout of 0."""
        self._wait(_weir.CONNECTED, None, timeout)

    @property
    def position(self) -> int:
        """The position of the next message to be sent or received."""
        return self._progress()[0]

    @contextlib.contextmanager
    def _keeping(self, tensor: _tensors.Tensor) -> Iterator[None]:
        """For a call that queues a copy, which it may have done even if it raises."""
        assert self._keeper is not None
        try:
            yield
        finally:
            self._keeper.add(tensor, *self._progress()[2:])

    def wait_copied(self, position: int | None = None, timeout: float | None = None) -> None:
        """Waits until all copies from or to a GPU are over, or those up to a message's position."""
        self._wait(_weir.COPIED, position, timeout)
        if self._keeper:
            self._keeper.drop(self._progress()[3])

    def _free(self) -> None:
        if self._keeper:
            self._settle()
            self._keeper = _tensors.Keeper()
        self._leave_session()

    def close(self, timeout: float | None = None) -> None:
        """Leaves the broker. Messages and arrays stay valid. It is closed even if this raises.

        A sender first waits until all that it has sent is durable, but does not end the stream.
        A receiver first tells the broker what it has acknowledged.
        """
        try:
            self._stop(timeout)
        finally:
            self._free()

    def __del__(self) -> None:
        if not self.closed:
            self.close(patience_after(sys.exc_info()[1]))


@atexit.register
def _close_all() -> None:
    _errors.exiting.set()
    timeout = patience_after(getattr(sys, "last_value", None))
    with contextlib.ExitStack() as stack:
        for handle in list(_open_handles):
            stack.callback(handle.close, timeout)
