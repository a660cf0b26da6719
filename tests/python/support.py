"""This module gives the Python tests a broker, and child programs. Every wait has a limit.

WEIR_BIN_DIR names the programs' folder, and WEIR_SCHEME the transport.
"""

import contextlib
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import textwrap
import time
import unittest
from pathlib import Path

import weir

BIN = Path(os.environ["WEIR_BIN_DIR"])
LIMIT = 60

# Few buffers, each of which one message fills.
FRAME = 64 * 1024
FEW_BUFFERS = {
    "sender_to_broker.message_size": FRAME + 1024,
    "sender_to_broker.messages_per_batch": 1,
    "sender_to_broker.max_concurrent_batches": 4,
}
# A client with these never gives up on its broker by itself.
PATIENT = {"pipeline.peer_timeout": "1h", "pipeline.reconnect_timeout": "forever"}


def frame(number):
    return number.to_bytes(4, "little") * (FRAME // 4)


def wait_for(condition):
    deadline = time.monotonic() + LIMIT
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError("what the test waits for did not happen")
        time.sleep(0.005)
    return result


def state_of(process):
    return Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[0]


def dispose(process):
    process.kill()
    process.communicate()


class BrokerTest(unittest.TestCase):
    """Each test has a folder and a broker of its own."""

    scheme = os.environ.get("WEIR_SCHEME", "tcp")
    broker_settings = ()

    def setUp(self):
        folder = tempfile.TemporaryDirectory(prefix="weir-test-")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        os.environ["WEIR_RUNTIME_DIR"] = folder.name
        self.address = f"{self.scheme}://127.0.0.1:0"
        self.start_broker()

    def start_broker(self):
        settings = [f"broker.address={self.address}", *self.broker_settings]
        said = self.folder / "broker.err"
        with said.open("w") as file:
            command = [BIN / "brokerd", *(word for each in settings for word in ("-s", each))]
            self.broker = subprocess.Popen(command, cwd=self.folder, stderr=file)
        self.addCleanup(dispose, self.broker)
        self.address = wait_for(lambda: re.search(r"listening on (\S+)\n", said.read_text()))[1]

    def kill_broker(self):
        dispose(self.broker)

    def pause_broker(self):
        self.broker.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.broker.pid, os.WSTOPPED)

    def continue_broker(self):
        self.broker.send_signal(signal.SIGCONT)

    def broker_counter(self, name):
        daemons = json.loads(subprocess.check_output([BIN / "rdma-stat", "--json"]))["daemons"]
        (broker,) = (each for each in daemons if each["pid"] == self.broker.pid)
        return broker["counters"][name]

    def opened(self, kind, stream="camera", **options):
        """Opens a handle that the test need not close."""
        handle = kind(stream, self.address, timeout=LIMIT, **options)

        def close():
            with contextlib.suppress(weir.Error):
                handle.close(0)

        self.addCleanup(close)
        return handle

    def sender(self, stream="camera", **options):
        return self.opened(weir.Sender, stream, **options)

    def receiver(self, stream="camera", **options):
        return self.opened(weir.Receiver, stream, **options)

    def store(self, messages, **options):
        with self.sender(**options) as sender:
            for message in messages:
                sender.send(message)

    def read(self, stream="camera", **options):
        with self.receiver(stream, **options) as receiver:
            return [bytes(message.data) for message in receiver]

    def status(self, stream="camera"):
        return weir.inspect_stream(stream, self.address, timeout=LIMIT)

    def spawn(self, *arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        process = subprocess.Popen(
            [sys.executable, "-u", *arguments],
            cwd=self.folder,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
            **pipes,
        )
        self.addCleanup(process.__exit__, None, None, None)
        self.addCleanup(process.kill)
        return process

    def program(self, source):
        """Starts a program that has `weir`, the broker's `address` and the `patient` settings."""
        head = f"import os, sys, weir\naddress = {self.address!r}\npatient = {PATIENT!r}\n"
        return self.spawn("-c", head + textwrap.dedent(source))

    def finish(self, process, status=0):
        """Returns its output. A program that succeeds must have nothing on standard error."""
        out, err = process.communicate(timeout=LIMIT)
        self.assertEqual(process.returncode, status, err)
        if status == 0:
            self.assertEqual(err, "")
        return out + err
