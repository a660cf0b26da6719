"""Writes a stream of equal arrays to HDF5. Kill it and start it again: each frame is there once.

    python3 hdf5_writer.py tcp://127.0.0.1:7470 camera frames/

HDF5 may be left unreadable by a crash in the middle of a write. So each file is written under
another name, synced and renamed, and only then are its frames acknowledged. The files, and not the
broker's cursor, say where to go on.
"""

from __future__ import annotations

import argparse
import itertools
import os
import sys
from collections.abc import Iterable
from pathlib import Path

import h5py

import weir


def next_position(folder: Path) -> int:
    last = max(folder.glob("frames-*.h5"), default=None)
    if last is None:
        return 0
    with h5py.File(last, "r") as file:
        return int(file["position"][-1]) + 1


def sync(path: Path) -> None:
    fd = os.open(path, os.O_RDONLY)
    os.fsync(fd)
    os.close(fd)


def append(file: h5py.File, message: weir.Message) -> None:
    frame = message.array()
    if "frames" not in file:
        shape = frame.shape
        file.create_dataset(
            "frames", (0, *shape), frame.dtype, maxshape=(None, *shape), chunks=(1, *shape)
        )
        for name, dtype in ("position", "u8"), ("time_ns", "u8"), ("meta", h5py.string_dtype()):
            file.create_dataset(name, (0,), dtype, maxshape=(None,))
    if (frame.shape, frame.dtype) != (file["frames"].shape[1:], file["frames"].dtype):
        sys.exit(f"the frame at position {message.position} has another shape or type")
    row = {
        "frames": frame,
        "position": message.position,
        "time_ns": message.time_ns,
        "meta": message.raw_meta,
    }
    for name, value in row.items():
        file[name].resize(len(file[name]) + 1, axis=0)
        file[name][-1] = value


def write_file(path: Path, messages: Iterable[weir.Message]) -> None:
    unfinished = path.with_name("unfinished")
    with h5py.File(unfinished, "w") as file:
        try:
            for message in messages:
                append(file, message)
        except weir.Incomplete:
            pass  # keep all that there is; the receiver raises it again at the next request
    sync(unfinished)
    unfinished.rename(path)
    sync(path.parent)


def main() -> None:
    parser = argparse.ArgumentParser(description="Writes a stream of equal arrays to HDF5.")
    parser.add_argument("address")
    parser.add_argument("stream")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--frames-per-file", type=int, default=1000)
    arguments = parser.parse_args()
    arguments.folder.mkdir(exist_ok=True)

    start = next_position(arguments.folder)
    # The name's cursor keeps retention from deleting what is not in a file yet.
    with weir.Receiver(
        arguments.stream, arguments.address, name="hdf5", start=start, auto_ack=False
    ) as receiver:
        for first in receiver:
            rest = itertools.islice(receiver, arguments.frames_per_file - 1)
            path = arguments.folder / f"frames-{first.position:012}.h5"
            write_file(path, itertools.chain([first], rest))
            receiver.acknowledge()


if __name__ == "__main__":
    try:
        main()
    except weir.Error as error:
        sys.exit(str(error))
