"""Receivers of one group share a stream, get its broadcasts, and reject what they cannot do."""

import asyncio

import weir
from support import LIMIT, BrokerTest


class Groups(BrokerTest):
    def store_with_header(self):
        with self.sender() as sender:
            sender.send(b"header", meta={"gain": 2}, broadcast=True)
            for letter in (b"a", b"b", b"c"):
                sender.send(letter)

    def test_a_late_joiner_gets_the_header_and_what_an_exception_left(self):
        self.store_with_header()
        with self.assertRaises(KeyError), self.receiver(group="workers") as member:
            header = next(member)
            self.assertEqual((header.is_broadcast, header.meta), (True, {"gain": 2}))
            self.assertEqual([next(member).data, next(member).data], [b"a", b"b"])
            raise KeyError
        with self.receiver(group="workers") as member:
            got = [(message.position, message.is_broadcast) for message in member]
        self.assertEqual(got, [(0, True), (2, False), (3, False)])
        self.assertEqual(self.read(), [b"header", b"a", b"b", b"c"])

    def test_a_message_that_is_always_rejected_is_parked(self):
        self.store_with_header()
        got = []

        async def work():
            settings = {"receiver.max_attempts": 2}
            async with weir.AsyncReceiver(
                "camera", self.address, group="workers", settings=settings, timeout=LIMIT
            ) as member:
                async for message in member:
                    member.extend()
                    got.append(bytes(message.data))
                    if message.data == b"b":
                        member.reject(message)

        self.assertRaisesRegex(weir.Incomplete, "parked 1 message", asyncio.run, work())
        self.assertEqual(sorted(got), [b"a", b"b", b"b", b"c", b"header"])
        (group,) = self.status()["groups"]
        self.assertEqual((group["name"], group["parked"], group["lag_bytes"]), ("workers", [2], 0))
        self.assertRaises(weir.Misuse, self.receiver(group="workers").reject, b"b")
