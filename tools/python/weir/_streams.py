"""This module lists, inspects and deletes a broker's streams."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from . import _weir
from ._handle import Handle, Path, Settings


class _Request(Handle, _weir.Receiver):
    """A handle whose one message is the broker's answer."""


def _ask(
    role: int,
    stream: str | None,
    address: str | Sequence[str] | None,
    conf: Path | None,
    settings: Settings,
    timeout: float | None,
) -> Any:
    request = _Request()
    try:
        request._start(role, stream, address, conf, settings, timeout=0)
        return json.loads(bytes(request.receive(timeout).data))
    finally:
        request._free()


def list_streams(
    address: str | Sequence[str] | None = None,
    *,
    conf: Path | None = None,
    settings: Settings = None,
    timeout: float | None = None,
) -> list[str]:
    """Returns the names of the broker's streams, in order."""
    return sorted(_ask(_weir.LIST, None, address, conf, settings, timeout))


def inspect_stream(
    stream: str,
    address: str | Sequence[str] | None = None,
    *,
    conf: Path | None = None,
    settings: Settings = None,
    timeout: float | None = None,
) -> dict[str, Any]:
    """Returns what `weir stream stat --json` prints."""
    return dict(_ask(_weir.STAT, stream, address, conf, settings, timeout))


def delete_stream(
    stream: str,
    address: str | Sequence[str] | None = None,
    *,
    conf: Path | None = None,
    settings: Settings = None,
    timeout: float | None = None,
) -> None:
    """Deletes a stream with its log and its cursors."""
    if not stream:
        raise TypeError("name the stream to delete")
    _ask(_weir.DELETE, stream, address, conf, settings, timeout)
