"""A watcher gives each stream that matches its pattern, once."""

import asyncio

import weir
from support import LIMIT, PATIENT, BrokerTest


class Watching(BrokerTest):
    def watcher(self, **options):
        return self.opened(weir.Watcher, "run-*", settings=PATIENT, **options)

    def test_each_stream_comes_once_even_if_the_broker_is_killed(self):
        self.store([b"a"], stream="run-1")
        self.store([b"a"], stream="other")
        watcher = self.watcher()
        self.assertEqual(next(watcher), "run-1")
        self.assertRaises(weir.Timeout, watcher.receive, 0)
        self.kill_broker()
        self.start_broker()
        self.store([b"a"], stream="run-2")
        self.assertEqual(watcher.receive(LIMIT), "run-2")
        weir.delete_stream("run-1", self.address)
        self.store([b"b"], stream="run-1")
        self.assertEqual(watcher.receive(LIMIT), "run-1")
        self.assertRaises(weir.Timeout, watcher.receive, 0)
        watcher.close()
        self.assertRaises(weir.Closed, watcher.receive)

    def test_a_stream_that_is_reopened_comes_again(self):
        watcher = self.watcher()
        sender = self.sender("run-1")
        sender.send(b"a")
        self.assertEqual(watcher.receive(LIMIT), "run-1")
        sender.abort("the shutter stuck")
        sender.close()
        self.store([b"b"], stream="run-1", resume=True)
        self.assertEqual(watcher.receive(LIMIT), "run-1")

    def test_a_name_has_a_cursor_on_new_streams_and_leaves_out_finished_ones(self):
        self.watcher(name="archive").close()
        self.store([b"a"], stream="run-1")
        self.store([b"b"], stream="run-2")
        self.assertEqual([each["name"] for each in self.status("run-2")["receivers"]], ["archive"])
        self.assertEqual(self.read("run-1", name="archive"), [b"a"])
        watcher = self.watcher(name="archive")
        self.assertEqual(watcher.receive(0), "run-2")
        self.assertRaises(weir.Timeout, watcher.receive, 0)

    def test_asyncio(self):
        async def main():
            async with weir.AsyncWatcher("run-?", self.address) as watcher:
                waiting = asyncio.ensure_future(watcher.__anext__())
                async with weir.AsyncSender("run-1", self.address) as sender:
                    await sender.send(b"a")
                return await asyncio.wait_for(waiting, LIMIT)

        self.assertEqual(asyncio.run(main()), "run-1")

    def test_a_watcher_gives_up_on_a_broker_that_stays_away(self):
        watcher = self.opened(weir.Watcher, "*", settings={"pipeline.reconnect_timeout": "1ms"})
        self.kill_broker()
        self.assertRaises(weir.BrokerAway, watcher.receive, LIMIT)

    def test_only_a_watcher_takes_a_pattern(self):
        for call in weir.Sender, weir.Receiver, weir.inspect_stream, weir.delete_stream:
            with self.assertRaisesRegex(weir.BadSettings, "not a name but a pattern"):
                call("run-*", self.address)
