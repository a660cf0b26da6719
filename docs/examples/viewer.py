"""Shows the newest frame of a stream ten times a second, without ever holding its sender back.

    python3 viewer.py tcp://127.0.0.1:7470 camera

One task keeps the newest message, and another draws it. Here that is a line of text.
"""

from __future__ import annotations

import asyncio
import sys

import weir


class Screen:
    def __init__(self) -> None:
        self.newest: weir.Message | None = None

    def draw(self) -> None:
        message, self.newest = self.newest, None
        if message is not None:
            frame = message.array()
            print(f"{message.position}: {frame.shape} {frame.dtype}, mean {frame.mean():.1f}")

    async def refresh(self) -> None:
        while True:
            self.draw()
            await asyncio.sleep(0.1)


async def main(address: str, stream: str) -> None:
    screen = Screen()
    drawing = asyncio.create_task(screen.refresh())
    # With "skip", the broker drops what this receiver is too slow for.
    settings = {"receiver.lag": "skip"}
    async with weir.AsyncReceiver(stream, address, start="end", settings=settings) as receiver:
        print(f"watching {stream}", flush=True)
        async for message in receiver:
            screen.newest = message
            if drawing.done():
                drawing.result()  # raises what stopped it
    drawing.cancel()
    screen.draw()


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit("usage: viewer.py ADDRESS STREAM")
    try:
        asyncio.run(main(sys.argv[1], sys.argv[2]))
    except weir.Error as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
