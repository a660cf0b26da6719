"""archive.py BIN WORK: one sender makes many short streams, and one sinkd archives them.

The broker runs under a total retention that keeps about half of them, and is reloaded as they come.
This prints what must stay flat, and exits 1 if an archive is wrong. WEIR_BENCH_STREAMS is how many.
"""

import contextlib
import json
import os
import random
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import weir

COUNT = int(os.environ.get("WEIR_BENCH_STREAMS", "10000"))
TENTH = COUNT // 10
MESSAGES = 4
MESSAGE_BYTES = 16 * 1024
RELOADS = 20
PATIENCE = 120
BIN, WORK = (Path(word).resolve() for word in sys.argv[1:3])
MORE = os.environ.get("WEIR_BENCH_SETTINGS", "").split()


def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        if time.monotonic() > deadline:
            sys.exit("what the benchmark waits for did not happen")
        time.sleep(0.002)
    return result


class Daemon:
    def __init__(self, stack, name, *words):
        path = WORK / f"{name}.err"
        self.counters = WORK / f"{name}.counters"
        settings = (f"--set={each}" for each in MORE)
        command = [BIN / name, f"--counters={self.counters}", *words, *settings]
        with path.open("w") as file:
            self.process = stack.enter_context(subprocess.Popen(command, cwd=WORK, stderr=file))
        stack.callback(self.process.terminate)
        self.said = stack.enter_context(path.open())
        self.name = name
        self.text = ""
        self.ticks = 0

    def await_line(self, pattern):
        """Returns the match in the next line that has one."""

        def find():
            self.text += self.said.read()
            if not (match := re.search(pattern + r".*\n", self.text)):
                if self.process.poll() is not None:
                    sys.exit(f"{self.name} has exited:\n{self.text[-2000:]}")
                return None
            self.text = self.text[match.end() :]
            return match

        return wait_for(find)

    def measure(self):
        """Returns its figures by their titles. The CPU time is that since the last call."""
        home = Path(f"/proc/{self.process.pid}")
        ticks = sum(map(int, (home / "stat").read_text().split()[13:15]))
        figures = {
            "CPU seconds": (ticks - self.ticks) / os.sysconf("SC_CLK_TCK"),
            "resident KiB": int(re.search(r"VmRSS:\s*(\d+)", (home / "status").read_text())[1]),
            "descriptors": len(list((home / "fd").iterdir())),
            "threads": len(list((home / "task").iterdir())),
            "counter file KiB": self.counters.stat().st_blocks // 2,
        }
        self.ticks = ticks
        return {f"{self.name}, {title}": figure for title, figure in figures.items()}

    def stop(self):
        self.process.terminate()
        self.counters.unlink()
        return self.process.wait()


def content(number):
    return random.Random(number).randbytes(MESSAGES * MESSAGE_BYTES)


def configure(total_bytes):
    text = f'broker = {{ retention = {{ total_bytes = "{total_bytes}"; }}; }};\n'
    (WORK / "broker.conf").write_text(text)


def send(address, number):
    data = content(number)
    with weir.Sender(
        f"run-{number:06}", address, settings=dict(s.split("=", 1) for s in MORE)
    ) as sender:
        for start in range(0, len(data), MESSAGE_BYTES):
            sender.send(data[start : start + MESSAGE_BYTES])


def start_archiver(stack, address):
    settings = (f"broker.address={address}", "pipeline.stream=run-*", "receiver.name=archive")
    sinkd = Daemon(stack, "sinkd", *(f"--set={each}" for each in settings), "archive/{stream}")
    sinkd.await_line("watching for streams")
    return sinkd


def run_tenth(broker, sinkd, address, first, total_bytes):
    """Returns the seconds until all of it is archived, and then both daemons' figures."""
    start = time.monotonic()
    for number in range(first, first + TENTH):
        if number % max(COUNT // RELOADS, 1) == 0:
            configure(total_bytes + number)
            broker.process.send_signal(signal.SIGHUP)
        send(address, number)
    for _ in range(TENTH):
        sinkd.await_line(": it has ended")
    seconds = time.monotonic() - start
    time.sleep(0.5)  # so that the last stream has left both
    return {"seconds": seconds, **broker.measure(), **sinkd.measure()}


def list_streams(address):
    command = [BIN / "weir", "stream", "list", "--json", f"--set=broker.address={address}"]
    start = time.monotonic()
    text = subprocess.check_output([*command, *(f"--set={each}" for each in MORE)])
    return time.monotonic() - start, json.loads(text)


def count_syncs(broker, address):
    """Of a listing. The broker makes any such sync by a system call, on a helper thread."""
    trace = WORK / "syncs"
    command = ["strace", "-f", "-e", "trace=fsync,fdatasync,syncfs", "-o", trace, "-p"]
    with subprocess.Popen([*command, str(broker.process.pid)], stderr=subprocess.PIPE) as strace:
        if b"attached" not in strace.stderr.readline():
            return "unknown (strace cannot attach)"
        list_streams(address)
        strace.terminate()
        strace.communicate()
    return len(re.findall(r"sync(fs)?\(", trace.read_text()))


def report(first, last):
    print(f"{'':28}{'first tenth':>12}{'last tenth':>12}{'ratio':>7}")
    for title, before in first.items():
        after = last[title]
        print(f"{title:28}{before:12.6g}{after:12.6g}{after / (before or 1):7.2f}")


def main(stack):
    (WORK / "archive").mkdir()
    total_bytes = COUNT // 2 * MESSAGES * MESSAGE_BYTES
    configure(total_bytes)
    broker = Daemon(stack, "brokerd", "--conf=broker.conf", "--set=broker.address=127.0.0.1:0")
    address = broker.await_line(r"listening on (\S+)")[1]
    sinkd = start_archiver(stack, address)
    tenths = [run_tenth(broker, sinkd, address, i * TENTH, total_bytes) for i in range(10)]
    report(tenths[0], tenths[-1])
    for title in "seconds", "brokerd, resident KiB", "sinkd, resident KiB":
        print(f"each tenth's {title}:", *(f"{tenth[title]:.5g}" for tenth in tenths))
    status = sinkd.stop()
    paths = (WORK / f"archive/run-{number:06}" for number in range(10 * TENTH))
    right = sum(path.read_bytes() == content(number) for number, path in enumerate(paths))
    print(f"{right} of {10 * TENTH} archives are right, and sinkd exited {status}")

    kept = len(list_streams(address)[1])
    print(f"retention has left {kept} streams; filling the log up again, with no limit")
    configure("unlimited")
    broker.process.send_signal(signal.SIGHUP)
    sinkd = start_archiver(stack, address)
    for number in range(COUNT, 2 * COUNT - kept):
        send(address, number)
        sinkd.await_line(": it has ended")
    status |= sinkd.stop()
    start = time.monotonic()
    sinkd = start_archiver(stack, address)
    print(f"a restart of sinkd takes {time.monotonic() - start:.2f} s")
    status |= sinkd.stop()
    seconds, streams = list_streams(address)
    syncs = count_syncs(broker, address)
    print(f"listing {len(streams)} streams takes {seconds:.2f} s; its syncs: {syncs}")
    return status != 0 or right != 10 * TENTH


if __name__ == "__main__":
    with contextlib.ExitStack() as daemons:
        sys.exit(main(daemons))
