"""These are bench_sender and bench_zeromq in Python, with the same arguments, and a group."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy
import zmq

import weir

QUEUE_BYTES = 32 << 20
PATIENCE_MS = 60000


def parse(settings):
    return dict(setting.split("=", 1) for setting in settings)


def open_sender(settings):
    return weir.Sender(settings=parse(settings))


def loans(count, size, *settings):
    """Like srcd's generator, it stores every byte once, from a block that stays in the cache."""
    noise = numpy.random.default_rng(0).integers(1 << 62, size=8192, dtype="uint64")
    shape = (size // noise.nbytes, noise.size)
    with open_sender(settings) as sender:
        for number in range(count):
            with sender.loan(shape, "uint64") as array:
                array[:] = noise + numpy.uint64(number)


def send_all(send, count, size):
    data = bytes(size)
    for _ in range(count):
        send(data)


def copies(count, size, *settings):
    with open_sender(settings) as sender:
        send_all(sender.send, count, size)


def work(member, milliseconds):
    """Returns how many messages it has done."""
    with member:
        return sum(time.sleep(int(milliseconds) / 1000) is None for _ in member)


def workers(count, size, sleeps, *settings):
    """Each member sleeps for its milliseconds over a message. It is timed until all have left."""
    copies(count, size, *settings)
    sleeps = sleeps.split(",")
    members = [weir.Receiver(group="workers", settings=parse(settings)) for _ in sleeps]
    start = time.monotonic()
    with ThreadPoolExecutor(len(members)) as threads:
        done = sum(threads.map(work, members, sleeps))
    if done != count:
        sys.exit(f"the group did {done} messages of {count}")
    print(round(count / (time.monotonic() - start), 1))


def open_socket(context, kind, size):
    socket = context.socket(kind)
    socket.hwm = QUEUE_BYTES // size
    socket.sndtimeo = socket.rcvtimeo = socket.linger = PATIENCE_MS
    return socket


def push(count, size, endpoint):
    with zmq.Context() as context, open_socket(context, zmq.PUSH, size) as socket:
        socket.connect(endpoint)
        send_all(socket.send, count, size)


def pull(count, size, endpoint):
    with zmq.Context() as context, open_socket(context, zmq.PULL, size) as socket:
        socket.bind(endpoint)
        receive = socket.recv
        receive()
        start = time.monotonic()
        for _ in range(count - 1):
            receive()
        print(round((count - 1) / (time.monotonic() - start)))


if __name__ == "__main__":
    _, name, count, size, *rest = sys.argv
    programs = {"loans": loans, "copies": copies, "workers": workers, "push": push, "pull": pull}
    programs[name](int(count), int(size), *rest)
