"""This module has an exception for each way that a call can fail."""

from __future__ import annotations

import enum
import threading

from . import _weir


class Fate(enum.Enum):
    """What has become of the messages that a sender's failed call was about."""

    NOT_STORED = _weir.NOT_STORED
    MAYBE_STORED = _weir.MAYBE_STORED  # a sender that resumes will learn which are
    STORED = _weir.STORED


class Error(Exception):
    """Any failure of Weir's. Its text names the cause and the remedy."""

    fate = Fate.NOT_STORED


class EndOfStream(Error, EOFError):
    """The stream has ended, and receive() has given all of it. A loop just stops."""


class Incomplete(Error):
    """The receiver has had all that there is, but that has a gap or was aborted."""


class Timeout(Error, TimeoutError):
    """The time is up. The same call may be made again."""


class Misuse(Error, ValueError):
    """An argument is wrong, or the handle cannot take this call now."""


class Closed(Misuse):
    """The handle has been closed."""


class Forked(Misuse):
    """The handle belongs to the process that this one was forked from."""


class NoMemory(Error):
    """There is no memory, buffer, thread or descriptor for the call."""


class TooLarge(Error, ValueError):
    """The message or its metadata does not fit. The sender stays usable."""


class BadMessage(Error, ValueError):
    """A received message's metadata, dtype or shape makes no sense. Its data is still there."""


class BadSettings(Error):
    """The settings are wrong, or do not fit the broker's or the stream. This is for good."""


class BrokerAway(Error):
    """pipeline.reconnect_timeout has passed without a broker. This is for good."""


class Refused(Error):
    """Any other failure that trying again will not mend. This is for good."""


_BY_RESULT: dict[int, type[Error]] = {
    _weir.END: EndOfStream,
    _weir.INCOMPLETE: Incomplete,
    _weir.TIMEOUT: Timeout,
    _weir.MISUSE: Misuse,
    _weir.NO_MEMORY: NoMemory,
    _weir.NO_BUFFER: NoMemory,
    _weir.TOO_LARGE: TooLarge,
    _weir.SETTINGS: BadSettings,
    _weir.AWAY: BrokerAway,
    _weir.REFUSED: Refused,
    _weir.FORKED: Forked,
    _weir.CLOSED: Closed,
}

# Set once the interpreter's exit has begun to close the handles that were left open.
exiting = threading.Event()


def make_error(result: int, fate: int, text: str) -> BaseException:
    """Returns what the extension raises for a result of the library."""
    is_daemon = threading.current_thread() is not threading.main_thread()
    if result == _weir.CLOSED and exiting.is_set() and is_daemon:
        return SystemExit()  # ends a daemon thread without a traceback
    error = _BY_RESULT.get(result, Error)(text)
    error.fate = Fate(fate)
    return error
