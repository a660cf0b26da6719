"""Streams end, abort and resume, cursors follow acknowledgements, and failures have their kinds."""

import datetime
import pickle
import select
import subprocess

import weir
from support import BIN, FEW_BUFFERS, LIMIT, PATIENT, BrokerTest, frame

LETTERS = [b"a", b"b", b"c", b"d"]


class Ends(BrokerTest):
    def test_leaving_ends_the_stream_unless_it_is_kept_open(self):
        self.store(LETTERS[:2], keep_open=True)
        self.assertEqual(self.status()["state"], "open")
        with self.sender() as sender:
            self.assertEqual([sender.send(b"c"), sender.send(b"d")], [2, 3])
        self.assertEqual((sender.closed, sender.position, sender.durable_position), (True, 4, 4))
        self.assertEqual(self.status()["state"], "ended")
        receiver = self.receiver()
        self.assertEqual([receiver.receive().data for _ in LETTERS], LETTERS)
        self.assertRaises(weir.EndOfStream, receiver.receive)
        self.assertRaises(weir.Closed, sender.send, b"e")

    def test_an_exception_aborts_the_stream_and_resuming_mends_it(self):
        with self.assertRaises(OSError), self.sender() as sender:
            sender.send(b"a")
            raise OSError("the shutter is stuck\0\udcff" + "é" * 5000)
        receiver = self.receiver()
        self.assertEqual(next(receiver).data, b"a")
        for _ in range(2):
            self.assertRaisesRegex(weir.Incomplete, "OSError: the shutter is stuck", next, receiver)

        with self.sender(resume=True) as sender:
            for letter in LETTERS[sender.position :]:
                sender.send(letter)
        self.assertEqual(self.read(), LETTERS)

    def test_closing_makes_all_durable_and_ends_nothing(self):
        with self.sender() as sender:
            sender.send(b"a")
            sender.close()
        self.assertEqual(self.status()["state"], "open")
        with self.sender(resume=True) as sender:
            self.assertEqual(sender.position, 1)
            sender.abort("enough")
        self.assertEqual(self.status()["state"], "aborted")

    def test_a_gap_is_marked_and_fails_the_loop_at_its_end(self):
        program = self.program("""
            sender = weir.Sender("camera", address, keep_open=True)
            sender.flush(sender.send(b"a"))
            os.kill(os.getpid(), 9)
        """)
        self.finish(program, -9)
        self.store([b"b", b"c"])
        marks = []
        with self.assertRaises(weir.Incomplete):
            for message in self.receiver():
                marks.append(message.after_gap)
        self.assertEqual(marks, [False, True, False])

    def test_the_daemons_are_at_the_other_end(self):
        def run(program, stream, *arguments, **options):
            where = ["-s", f"broker.address={self.address}", "-s", f"pipeline.stream={stream}"]
            command = [BIN / program, *where, *arguments]
            return subprocess.run(
                command, capture_output=True, check=True, timeout=LIMIT, **options
            ).stdout

        with self.sender() as sender:
            sender.send(b"ab", {"left": "out"})
            sender.send(b"c")
        self.assertEqual(run("sinkd", "camera", "-"), b"abc")
        run("srcd", "lines", "-s", "sender.framing=lines", "-", input=b"a\nb\n")
        self.assertEqual(self.read("lines"), [b"a\n", b"b\n"])


class Cursors(BrokerTest):
    def setUp(self):
        super().setUp()
        self.store(LETTERS)

    def test_asking_for_the_next_acknowledges_the_last_and_an_exception_does_not(self):
        with self.assertRaises(KeyError), self.receiver(name="archive") as receiver:
            for message in receiver:
                if message.data == b"b":
                    raise KeyError
        with self.receiver(name="archive") as receiver:
            self.assertEqual([next(receiver).data, next(receiver).data], [b"b", b"c"])
        self.assertEqual(self.read(name="archive"), [b"c", b"d"])
        self.assertEqual(self.read(name="archive"), [])
        self.assertEqual(self.read(), LETTERS)

    def test_without_auto_ack_only_the_program_acknowledges(self):
        self.assertEqual(self.read(name="archive", auto_ack=False), LETTERS)
        with self.receiver(name="archive", auto_ack=False) as receiver:
            first, *_ = receiver
            receiver.acknowledge(first)
            self.assertRaises(weir.Misuse, receiver.acknowledge, next(self.receiver()))
            self.assertRaises(weir.Misuse, receiver.acknowledge, 3)
        with self.receiver(name="archive", auto_ack=False) as receiver:
            self.assertEqual(next(receiver).data, b"b")
            receiver.acknowledge()
        self.assertEqual(self.read(name="archive"), [b"c", b"d"])

    def test_a_receiver_starts_and_seeks_where_it_is_told(self):
        receiver = self.receiver(start=2)
        self.assertEqual((next(receiver).data, receiver.position), (b"c", 3))
        receiver.seek("start")
        self.assertEqual([message.data for message in receiver], LETTERS)
        receiver.seek(3)
        self.assertEqual([message.data for message in receiver], [b"d"])
        self.assertRaises(weir.Error, receiver.seek, "yesterday")
        self.assertEqual(self.read(start="end"), [])
        now, hour = datetime.datetime.now(), datetime.timedelta(hours=1)
        self.assertEqual((self.read(start=now - hour), self.read(start=now + hour)), (LETTERS, []))

    def test_streams_are_listed_inspected_and_deleted(self):
        self.store([b"x"], stream="another")
        conf = self.folder / "weir.conf"
        conf.write_text(f'broker = {{ address = "{self.address}"; }};\n')
        self.assertEqual(weir.list_streams(conf=conf), ["another", "camera"])
        self.assertEqual(self.status()["end"]["position"], 4)
        weir.delete_stream("camera", [self.address])
        self.assertEqual(weir.list_streams(self.address), ["another"])
        self.assertRaises(TypeError, weir.delete_stream, None, self.address)


class Failures(BrokerTest):
    def test_wrong_settings_and_refusals_are_raised_by_the_open(self):
        with self.assertRaisesRegex(weir.BadSettings, "sender.lingr"):
            self.sender(settings={"sender.lingr": "1ms"})
        with self.assertRaisesRegex(weir.BadSettings, "missing.key"):
            self.receiver(settings={"pipeline.key_file": self.folder / "missing.key"})
        self.assertRaises(ValueError, self.sender, "a\0b")
        self.store([b"a"], settings={"pipeline.verify_checksums": True})
        self.assertRaisesRegex(weir.Error, "ended", self.sender)

    def test_a_timeout_loses_nothing_and_the_descriptor_says_when_to_go_on(self):
        sender, receiver = self.sender(settings=FEW_BUFFERS | PATIENT), self.receiver()
        self.assertRaises(TimeoutError, receiver.receive, 0.01)
        self.pause_broker()
        with self.assertRaises(weir.Timeout) as caught:
            for count in range(1000):
                sender.send(frame(count), timeout=0.01)
        self.assertEqual((caught.exception.fate, sender.position), (weir.Fate.NOT_STORED, count))
        self.assertRaises(weir.Timeout, sender.flush, timeout=0)
        self.assertEqual(sender.durable_position, 0)
        self.continue_broker()
        self.assertEqual(select.select([sender], [], [], LIMIT)[0], [sender])
        sender.end()
        self.assertEqual([each.data for each in receiver], [*map(frame, range(count))])

    def test_a_broker_that_stays_away_is_an_error_with_a_fate(self):
        settings = {"pipeline.reconnect_timeout": "100ms"}
        with self.assertRaises(weir.BrokerAway) as caught, self.sender(settings=settings) as sender:
            self.pause_broker()
            sender.send(b"a")
            self.kill_broker()
        error = pickle.loads(pickle.dumps(caught.exception))
        self.assertEqual((type(error), error.fate), (weir.BrokerAway, weir.Fate.MAYBE_STORED))
        self.assertTrue(sender.closed)
        self.assertRaises(weir.BrokerAway, weir.list_streams, self.address, settings=settings)
        self.assertRaises(weir.Timeout, weir.Receiver, "camera", self.address, timeout=0.01)

    def test_a_failure_to_abort_does_not_hide_the_exception(self):
        with self.assertRaises(KeyError), self.sender(settings={"pipeline.reconnect_timeout": 0}):
            self.kill_broker()
            raise KeyError

    def test_a_stream_goes_on_across_a_restart_of_the_broker(self):
        receiver = self.receiver()
        with self.sender() as sender:
            sender.flush(sender.send(b"a"))
            first = next(receiver)
            sender.send(b"b")
            self.kill_broker()
            sender.send(b"c")
            self.start_broker()
        self.assertEqual([each.data for each in (first, *receiver)], LETTERS[:3])
