"""The package lives well in its process: with threads, the GIL, Ctrl-C, fork and the exit."""

import ctypes
import gc
import os
import signal
import sys
import textwrap
import threading
from pathlib import Path

import numpy

import weir
from support import FEW_BUFFERS, LIMIT, BrokerTest, frame, state_of, wait_for


class Threads(BrokerTest):
    def test_threads_share_a_sender_and_a_receiver(self):
        sender, receiver = self.sender(settings=FEW_BUFFERS), self.receiver()
        sent, received = {}, []

        def produce(first):
            for number in range(first, 90, 3):
                data = frame(number)[: 100 if number % 2 else None]
                sent[sender.send(data)] = data

        def consume():
            for message in receiver:
                received.append((message.position, message.data))  # so that buffers run low

        producers = [threading.Thread(target=produce, args=[first]) for first in range(3)]
        consumers = [threading.Thread(target=consume) for _ in range(3)]
        for thread in producers + consumers:
            thread.start()
        for thread in producers:
            thread.join(LIMIT)
        sender.end(LIMIT)
        for thread in consumers:
            thread.join(LIMIT)
        self.assertEqual((len(received), dict(received)), (90, sent))

    def test_closing_ends_the_wait_of_another_thread_or_of_a_signal_handler(self):
        receiver = self.receiver()
        threading.Timer(0.02, receiver.close).start()
        self.assertRaises(weir.Closed, receiver.receive, LIMIT)

        receiver = self.receiver()
        self.addCleanup(signal.signal, signal.SIGALRM, signal.SIG_DFL)
        signal.signal(signal.SIGALRM, lambda *_: receiver.close())
        signal.setitimer(signal.ITIMER_REAL, 0.02)
        self.assertRaises(weir.Closed, receiver.receive, LIMIT)


class Computing(BrokerTest):
    broker_settings = ("pipeline.peer_timeout=1s",)

    def test_holding_the_gil_for_three_peer_timeouts_keeps_the_links(self):
        settings = {"pipeline.peer_timeout": "1s"}
        receiver = self.receiver(settings=settings)
        with self.sender(settings=settings) as sender:
            sender.send(b"before")
            self.assertEqual(next(receiver).data, b"before")
            self.assertEqual(ctypes.PyDLL(None).sleep(3), 0)  # PyDLL keeps the GIL
            sender.send(b"after")
        self.assertEqual([message.data for message in receiver], [b"after"])
        self.assertEqual(self.broker_counter("links_lost"), 0)


class Interrupts(BrokerTest):
    def test_ctrl_c_ends_every_wait_though_the_broker_never_answers(self):
        programs = [
            self.program(f"""
                import asyncio
                def ready():
                    print("ready")
                    input()
                    print("waiting")
                def open_sender():
                    return weir.Sender("s{number}", address, settings=patient)
                async def watch():
                    async with weir.AsyncReceiver("r", address, settings=patient) as receiver:
                        ready()
                        await receiver.receive()
                {source}
            """)
            for number, source in enumerate(
                [
                    "ready(); open_sender()",
                    "ready(); weir.list_streams(address, settings=patient)",
                    "with weir.Receiver('r', address, settings=patient) as r: ready(); list(r)",
                    "with open_sender() as s: ready(); list(map(s.send, [bytes(9999)] * 99999))",
                    "with open_sender() as s: ready(); s.send(b'left by the with')",
                    "s = open_sender(); ready(); s.send(b'left open'); s.flush()",
                    "asyncio.run(watch())",
                ]
            )
        ]
        for program in programs:
            self.assertEqual(program.stdout.readline(), "ready\n")
        self.pause_broker()
        for program in programs:
            print(file=program.stdin, flush=True)
            self.assertEqual(program.stdout.readline(), "waiting\n")
            wait_for(lambda program=program: state_of(program) == "S")
            program.send_signal(signal.SIGINT)
        for program in programs:
            self.assertIn("KeyboardInterrupt", self.finish(program, -signal.SIGINT))


class Forks(BrokerTest):
    def program(self, source):
        """From 3.12 on, Python warns of any fork beside a thread, and each handle has one."""
        quiet = "import warnings; warnings.filterwarnings('ignore', '.*is multi-threaded')\n"
        return super().program(quiet + textwrap.dedent(source))

    def test_a_child_cannot_use_or_disturb_its_parents_handles(self):
        program = self.program("""
            with weir.Sender("camera", address) as sender:
                receiver = weir.Receiver("camera", address)
                sender.send(b"a")
                message = next(receiver)
                if os.fork() == 0:
                    for call in (
                        lambda: sender.send(b"x"), sender.flush, sender.end, sender.fileno,
                        sender.loan(1).__enter__, receiver.receive, receiver.acknowledge,
                    ):
                        try:
                            call()
                            print("no error from", call)
                        except weir.Forked:
                            pass
                    with weir.Sender("own", address) as own:
                        own.send(message.data)
                    sys.exit()
                assert os.wait()[1] == 0
                sender.send(b"b")
            print([bytes(each.data) for each in receiver])
        """)
        self.assertEqual(self.finish(program), "[b'b']\n")
        self.assertEqual((self.read(), self.read("own")), ([b"a", b"b"], [b"a"]))

    def test_a_message_stays_unchanged_in_a_child_while_the_parent_goes_on(self):
        self.store(map(frame, range(40)), settings=FEW_BUFFERS)
        program = self.program("""
            receiver = weir.Receiver("camera", address)
            message = next(receiver)
            done, tell = os.pipe()
            if os.fork() == 0:
                os.read(done, 1)
                print(set(message.data))
                sys.exit()
            for message in receiver:
                pass
            os.write(tell, b"!")
            os.wait()
        """)
        self.assertEqual(self.finish(program), "{0}\n")


class Exits(BrokerTest):
    def test_an_exit_with_open_handles_is_clean_and_loses_nothing(self):
        program = self.program("""
            import threading
            idle = weir.Receiver("idle", address)
            threading.Thread(target=list, args=[idle], daemon=True).start()
            sender = weir.Sender("camera", address, keep_open=True)
            receiver = weir.Receiver("camera", address, name="archive")
            sender.send(b"a"), sender.send(b"b")
            kept = next(receiver), next(receiver), sender.loan(9).__enter__()
            sender.send(b"c")
        """)
        self.assertEqual(self.finish(program), "")
        self.store([b"d"])
        self.assertEqual(self.read(name="archive"), [b"b", b"c", b"d"])

    def test_a_dropped_sender_first_makes_all_durable(self):
        weir.Sender("camera", self.address).send(b"a")
        self.assertEqual(self.status()["end"]["position"], 1)

    def test_an_exit_says_what_could_not_be_stored(self):
        program = self.program(f"""
            sender = weir.Sender("camera", address, settings={{"pipeline.reconnect_timeout": 0}})
            os.kill({self.broker.pid}, {signal.SIGSTOP.value})
            input()
            sender.send(b"a")
            os.kill({self.broker.pid}, 9)
        """)
        os.waitid(os.P_PID, self.broker.pid, os.WSTOPPED)
        self.assertIn("weir.BrokerAway", program.communicate("\n", timeout=LIMIT)[1])


class MallocInfo(ctypes.Structure):
    _fields_ = (("words", ctypes.c_size_t * 10),)


def usage():
    gc.collect()
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = MallocInfo
    heap = mallinfo2().words
    status = dict(line.split(":") for line in Path("/proc/self/status").read_text().splitlines())
    return {
        "descriptors": len(os.listdir("/proc/self/fd")),
        "threads": int(status["Threads"]),
        "objects": sys.getallocatedblocks(),
        "heap": heap[4] + heap[7],  # mapped, and in use
        "resident": int(status["VmRSS"].split()[0]) * 1024,
    }


class Leaks(BrokerTest):
    def cycle(self, count):
        for _ in range(count):
            with weir.Sender("camera", self.address, keep_open=True) as sender:
                start = sender.send(numpy.zeros(3), {"a": 1})
                with sender.loan(1 << 20, "u1") as array:
                    array[:] = 1
            with weir.Receiver("camera", self.address, start=start) as receiver:
                kept = next(receiver).array(), next(receiver).meta
            self.assertEqual(len(kept[0]), 3)
            self.status()

    def test_opening_and_closing_leaks_nothing(self):
        """The soak sets WEIR_OPENS to 1000, at which a leak of one small block shows too."""
        self.cycle(5)
        before = usage()
        self.cycle(int(os.environ.get("WEIR_OPENS", 20)))
        wait_for(lambda: usage()["threads"] <= before["threads"])  # joined, but not yet reaped
        growth = {key: value - before[key] for key, value in usage().items()}
        self.assertEqual(growth["descriptors"], 0)
        self.assertLess(growth["objects"], 200)
        self.assertLess(growth["heap"], 24000)
        if "LD_PRELOAD" not in os.environ:  # AddressSanitizer keeps what is freed
            self.assertLess(growth["resident"], 8 << 20)

    def test_messages_leak_no_object(self):
        def work(count):
            for _ in range(count):
                sender.send(memoryview(b"abc"))
                sender.send([b"a", numpy.zeros(2)], {"a": 1})
                with sender.loan(2, "u2", meta={"b": 2}):
                    self.assertRaises(TypeError, sender.send, b"", meta=1)
            for _ in range(3 * count):
                message = receiver.receive()
                _ = message.meta, message.parts, message.array(), message.time_ns, message.dtype
            for _ in range(count):
                self.assertRaises(weir.Timeout, receiver.receive, 0)

        sender, receiver = self.sender(), self.receiver()
        work(100)
        before = usage()["objects"]
        work(300)
        self.assertLess(usage()["objects"] - before, 150)
