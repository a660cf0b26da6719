"""The handles for asyncio never block the loop, serve many tasks, and are safe to cancel."""

import asyncio
import functools

import weir
from support import FEW_BUFFERS, FRAME, LIMIT, PATIENT, BrokerTest, frame


def in_loop(test):
    @functools.wraps(test)
    def run(self):
        asyncio.run(asyncio.wait_for(test(self), LIMIT), debug=False)

    return run


async def cancel(task):
    """Returns its result, or None if it was cancelled in time."""
    task.cancel()
    await asyncio.wait([task])
    return None if task.cancelled() else task.result()


async def waiting(coroutine):
    task = asyncio.ensure_future(coroutine)
    _, pending = await asyncio.wait([task], timeout=0.02)
    assert pending, task.result()
    return task


class Asyncio(BrokerTest):
    @in_loop
    async def test_many_tasks_share_a_sender_and_a_receiver(self):
        sent, received = {}, {}

        async def produce(sender, first):
            for number in range(first, 100, 5):
                if number % 2:
                    sent[await sender.send(frame(number), {"n": number})] = number
                    continue
                loan = sender.loan(FRAME // 4, "<u4", meta={"n": number})
                async with loan as array:
                    array[:] = number
                sent[loan.position] = number
                await sender.flush()
                self.assertGreater(sender.durable_position, loan.position)

        async def consume(receiver):
            async for message in receiver:
                self.assertEqual(message.data, frame(message.meta["n"]))
                self.assertNotIn(message.position, received)
                received[message.position] = message.meta["n"]

        async with weir.AsyncReceiver("camera", self.address) as receiver:
            consumers = asyncio.gather(*(consume(receiver) for _ in range(3)))
            async with weir.AsyncSender("camera", self.address, settings=FEW_BUFFERS) as sender:
                await asyncio.gather(*(produce(sender, first) for first in range(5)))
            await consumers
        self.assertEqual((received, sorted(sent.values())), (sent, [*range(100)]))

    @in_loop
    async def test_a_cancelled_receive_takes_no_message(self):
        positions = []
        sender = self.sender()
        async with weir.AsyncReceiver("camera", self.address) as receiver:
            with self.assertRaises(weir.Timeout):
                await receiver.receive(0.01)
            for turns in range(30):
                task = asyncio.ensure_future(receiver.receive())
                await asyncio.sleep(0)
                sender.flush(sender.send(b"x"))
                for _ in range(turns % 6):
                    await asyncio.sleep(0)
                if message := await cancel(task):
                    positions.append(message.position)
            sender.end()
            positions += [message.position async for message in receiver]
        self.assertEqual(positions, [*range(30)])

    @in_loop
    async def test_a_cancelled_send_sends_nothing_and_leaves_other_tasks_waiting(self):
        settings = FEW_BUFFERS | PATIENT
        async with weir.AsyncSender("camera", self.address, settings=settings) as sender:
            self.pause_broker()
            with self.assertRaises(weir.Timeout):
                for count in range(1000):
                    await sender.send(frame(count), timeout=0.01)
            doomed = await waiting(sender.send(frame(999)))
            other = await waiting(sender.send(frame(count)))
            self.assertIsNone(await cancel(doomed))
            self.continue_broker()
            self.assertEqual(await other, count)
        self.assertEqual(self.read(), [*map(frame, range(count + 1))])

    @in_loop
    async def test_a_cancelled_sender_aborts_its_stream(self):
        started = asyncio.Event()

        async def produce():
            async with weir.AsyncSender("camera", self.address) as sender:
                while True:
                    await sender.send(b"x")  # must let other tasks run, though it need not wait
                    started.set()

        task = asyncio.ensure_future(produce())
        await started.wait()
        self.assertIsNone(await cancel(task))
        self.assertEqual(self.status()["state"], "aborted")

    @in_loop
    async def test_closing_ends_the_tasks_that_wait(self):
        self.store([b"a", b"b"], keep_open=True)
        async with weir.AsyncReceiver("camera", self.address, name="n", auto_ack=False) as receiver:
            receiver.seek(1)
            message = await receiver.receive()
            receiver.acknowledge(message)
            task = await waiting(receiver.receive())
        with self.assertRaises(weir.Closed):
            await task
        self.assertEqual(message.data, b"b")
        self.store([b"c"])
        self.assertEqual(self.read(name="n"), [b"c"])

    @in_loop
    async def test_failures_reach_the_task(self):
        with self.assertRaises(KeyError):
            async with weir.AsyncSender("camera", self.address):
                raise KeyError
        with self.assertRaisesRegex(weir.Incomplete, "KeyError"):
            async with weir.AsyncReceiver("camera", self.address) as receiver:
                await receiver.receive()
        self.kill_broker()
        sender = weir.AsyncSender("camera", self.address, timeout=0.01)
        with self.assertRaises(weir.Timeout):
            async with sender:
                pass
        self.assertTrue(sender.closed)
