"""Weir sends and receives durable streams of messages through a broker.

    with weir.Sender("camera", "tcp://127.0.0.1:7470") as sender:
        sender.send(frame, meta={"frame": 7})

    with weir.Receiver("camera", "tcp://127.0.0.1:7470", name="archive") as receiver:
        for message in receiver:
            print(message.position, message.meta, message.array())

A timeout is in seconds. None waits until the call succeeds or the handle fails, and 0 never waits.
"""

import os

from . import _buffers, _errors, _meta, _weir
from ._asyncio import AsyncLoan, AsyncReceiver, AsyncSender
from ._errors import (
    BadMessage,
    BadSettings,
    BrokerAway,
    Closed,
    EndOfStream,
    Error,
    Fate,
    Forked,
    Incomplete,
    Misuse,
    NoMemory,
    Refused,
    Timeout,
    TooLarge,
)
from ._loan import Loan
from ._message import Message
from ._receiver import Receiver
from ._sender import Sender
from ._streams import delete_stream, inspect_stream, list_streams
from ._watcher import AsyncWatcher, Watcher

__all__ = [
    "AsyncLoan",
    "AsyncReceiver",
    "AsyncSender",
    "AsyncWatcher",
    "BadMessage",
    "BadSettings",
    "BrokerAway",
    "Closed",
    "EndOfStream",
    "Error",
    "Fate",
    "Forked",
    "Incomplete",
    "Loan",
    "Message",
    "Misuse",
    "NoMemory",
    "Receiver",
    "Refused",
    "Sender",
    "Timeout",
    "TooLarge",
    "Watcher",
    "delete_stream",
    "inspect_stream",
    "list_streams",
]
__version__ = _weir.VERSION

# Tracebacks and help() then use the names that programs do.
for _name in __all__:
    globals()[_name].__module__ = __name__

_weir.configure(Message, _errors.make_error, _buffers.describe, _meta.encode)
os.register_at_fork(before=_weir.note_fork)
