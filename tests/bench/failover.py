"""failover.py BIN WORK ROUNDS: how soon streams move again once their primary has gone.

Three brokers and an etcd run on loopback, and each stream has a sender and a receiver in this
process. A stream has moved once a message that was sent after the fault is acknowledged and
received. This exits 1 if a message is lost or repeated. WEIR_BENCH_STREAMS is how many are many.
"""

import asyncio
import contextlib
import json
import os
import re
import resource
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import time
from pathlib import Path

import weir

MANY = int(os.environ.get("WEIR_BENCH_STREAMS", "1000"))
BROKERS = 3
PEER_TIMEOUT = 10
PATIENCE = 300
RATE = 25  # messages a second, of all streams together, so that the rest of the CPU is free
OPENING_MAX = 25
BIN, WORK = (Path(word).resolve() for word in sys.argv[1:3])
ROUNDS = int(sys.argv[3])
SETTINGS = {
    "broker.segment_size": "1MiB",  # or three brokers would reserve 96 GiB on this one disk
    "sender_to_broker.message_size": "4KiB",
    "sender_to_broker.messages_per_batch": "2",
    "sender_to_broker.max_concurrent_batches": "2",
    "pipeline.reconnect_timeout": f"{PATIENCE}s",
    "pipeline.peer_timeout": f"{PEER_TIMEOUT}s",
    **dict(each.split("=", 1) for each in os.environ.get("WEIR_BENCH_SETTINGS", "").split()),
}


async def wait_for(condition):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        if time.monotonic() > deadline:
            sys.exit("what the benchmark waits for did not happen")
        await asyncio.sleep(0.05)
    return result


def start(stack, said, *command):
    with said.open("w") as file:
        process = stack.enter_context(subprocess.Popen(command, cwd=said.parent, stderr=file))
    stack.callback(process.kill)
    return process


def start_etcd(stack, folder):
    with (
        socket.create_server(("127.0.0.1", 0)) as one,
        socket.create_server(("127.0.0.1", 0)) as two,
    ):
        url, peer_url = (f"http://127.0.0.1:{each.getsockname()[1]}" for each in (one, two))
    urls = (f"--listen-client-urls={url}", f"--advertise-client-urls={url}")
    start(stack, folder / "etcd.err", "etcd", *urls, f"--listen-peer-urls={peer_url}")
    return url


class Broker:
    def __init__(self, stack, folder, name, etcd):
        self.said = folder / f"{name}.err"
        self.runtime = folder / f"{name}.runtime"
        self.runtime.mkdir(0o700)
        counters = f"--counters={self.runtime}/broker.counters"
        own = {"name": name, "address": "127.0.0.1:0", "log_dir": name}
        settings = {"cluster.etcd": etcd, **{f"broker.{k}": v for k, v in own.items()}, **SETTINGS}
        flags = (f"--set={key}={value}" for key, value in settings.items())
        self.process = start(stack, self.said, BIN / "brokerd", counters, *flags)

    async def await_line(self, pattern):
        def find():
            if self.process.poll() is not None:
                sys.exit(f"brokerd has exited:\n{self.said.read_text()[-2000:]}")
            return re.search(pattern + r".*\n", self.said.read_text())

        return await wait_for(find)

    def led_streams(self):
        """Those whose primary it is, with all of their replicas in sync."""
        text = subprocess.check_output(
            [BIN / "rdma-stat", "--json"], env={"WEIR_RUNTIME_DIR": self.runtime}
        )
        streams = json.loads(text)["daemons"][0]["streams"]
        return {each["name"] for each in streams if each["counters"]["in_sync_replicas"] == BROKERS}

    def costs(self):
        home = Path(f"/proc/{self.process.pid}")
        kib = int(re.search(r"VmHWM:\s*(\d+)", (home / "status").read_text())[1])
        return f"{kib // 1024} MiB at most, and {len(list((home / 'fd').iterdir()))} descriptors"


class Flow:
    """One stream, which has one message on its way at a time, and pauses between them."""

    def __init__(self, name, settings):
        self.name = name
        self.settings = settings
        self.count = 0
        self.fault_time = None
        self.outage = None
        self.hurry = asyncio.Event()

    async def carry_one(self, sender, receiver):
        data = f"{self.name} {self.count}".encode().ljust(1024)
        await sender.send(data)
        await sender.flush()
        message = await receiver.receive()
        if bytes(message.data) != data:
            sys.exit(f"{self.name} has the wrong message at position {self.count}")
        receiver.acknowledge(message)
        self.count += 1

    async def run(self, pause):
        sender = weir.AsyncSender(self.name, settings=self.settings)
        receiver = weir.AsyncReceiver(self.name, settings=self.settings)
        async with sender, receiver:
            while True:
                is_after_fault = self.fault_time is not None
                self.hurry.clear()
                await self.carry_one(sender, receiver)
                if is_after_fault and self.outage is None:
                    self.outage = time.monotonic() - self.fault_time
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(self.hurry.wait(), pause)

    def note_fault(self, fault_time):
        self.fault_time = fault_time
        self.hurry.set()


async def measure(stack, folder, count, fault):
    """Returns the outages of the victim's streams, then of all, and a survivor's costs."""
    etcd = start_etcd(stack, folder)
    brokers = [Broker(stack, folder, f"b{i}", etcd) for i in range(BROKERS)]
    addresses = [(await each.await_line(r"listening on (\S+)"))[1] for each in brokers]
    for each in brokers:
        await each.await_line("joined")
    settings = {"cluster.brokers": ",".join(addresses), **SETTINGS}
    flows = [Flow(f"flow-{i}", settings) for i in range(count)]
    tasks = []

    def holds_for_all(condition):
        for task in filter(asyncio.Task.done, tasks):
            task.result()
        return all(map(condition, flows))

    def count_opening():
        return sum(f.count == 0 and not task.done() for f, task in zip(flows, tasks))

    for flow in flows:
        tasks.append(asyncio.create_task(flow.run(count / RATE)))
        await wait_for(lambda: count_opening() < OPENING_MAX)
    await wait_for(lambda: holds_for_all(lambda flow: flow.count >= 1))
    await wait_for(lambda: sum(len(each.led_streams()) for each in brokers) == count)
    victim = max(brokers, key=lambda each: len(each.led_streams()))
    led = victim.led_streams()
    fault_time = time.monotonic()
    victim.process.send_signal(fault)
    for flow in flows:
        flow.note_fault(fault_time)
    await wait_for(lambda: holds_for_all(lambda flow: flow.outage is not None))
    costs = next(each for each in brokers if each is not victim).costs()
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    return [f.outage for f in flows if f.name in led], [f.outage for f in flows], costs


def run_round(count, fault):
    folder = WORK / "round"
    folder.mkdir()
    with contextlib.ExitStack() as stack:
        result = asyncio.run(measure(stack, folder, count, fault))
    shutil.rmtree(folder)
    return result


def show(title, seconds, goal=None):
    median = statistics.median(seconds)
    spread = f"{min(seconds):.2f}-{max(seconds):.2f}"
    verdict = "" if goal is None else f"at most {goal}{' SHORT' if median > goal else ''}"
    print(f"{title:58}{median:7.2f}{spread:>14}  {verdict}", flush=True)


def main():
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    print(f"{'seconds until a stream moves again':58}{'median':>7}{'range':>14}  goal")
    timeout = float(SETTINGS["pipeline.peer_timeout"].removesuffix("s"))
    for title, fault, goal in (
        ("its primary is killed", signal.SIGKILL, 2),
        (f"its primary falls silent; peer_timeout is {timeout:g} s", signal.SIGSTOP, timeout + 2),
    ):
        show(title, [run_round(1, fault)[0][0] for _ in range(ROUNDS)], goal)
    led, everyone, costs = zip(*(run_round(MANY, signal.SIGKILL) for _ in range(ROUNDS)))
    show(f"of {MANY} streams, the last of the killed broker's {len(led[0])}", [*map(max, led)], 10)
    show("  the middle one of those", [*map(statistics.median, led)])
    show("  the last of all, since the others lose a follower", [*map(max, everyone)])
    print(f"A broker that is left has used {costs[0]}.")


if __name__ == "__main__":
    main()
