"""Handles go on when a broker of a real cluster is killed."""

import os
import re
import socket
import subprocess

import weir
from support import BIN, LIMIT, BrokerTest, dispose, wait_for

NAMES = ("b0", "b1", "b2")


class Cluster(BrokerTest):
    def reserve_url(self):
        """The socket never listens, so etcd can have its port, and no other test gets it."""
        holder = socket.socket()
        self.addCleanup(holder.close)
        holder.bind(("127.0.0.1", 0))
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        return f"http://127.0.0.1:{holder.getsockname()[1]}"

    def start(self, name, command):
        environment = {k: v for k, v in os.environ.items() if not k.lower().endswith("_proxy")}
        with (self.folder / f"{name}.err").open("w") as file:
            process = subprocess.Popen(command, cwd=self.folder, stderr=file, env=environment)
        self.addCleanup(dispose, process)
        return process

    def await_words(self, name, pattern):
        return wait_for(lambda: re.search(pattern, (self.folder / f"{name}.err").read_text()))

    def start_etcd(self):
        url, peer = self.reserve_url(), self.reserve_url()
        flags = {
            "listen-client-urls": url,
            "advertise-client-urls": url,
            "listen-peer-urls": peer,
            "initial-advertise-peer-urls": peer,
            "initial-cluster": f"default={peer}",
            "heartbeat-interval": 10,
            "election-timeout": 100,
        }
        self.start("etcd", ["etcd", *(f"--{flag}={value}" for flag, value in flags.items())])
        self.await_words("etcd", "ready to serve client requests")
        return url

    def start_broker(self):
        common = [f"broker.address={self.address}", f"cluster.etcd={self.start_etcd()}"]
        self.brokers = {}
        for name in NAMES:
            settings = [*common, f"broker.name={name}", f"broker.log_dir={name}"]
            words = (word for each in settings for word in ("-s", each))
            self.brokers[name] = self.start(name, [BIN / "brokerd", *words])
        addresses = [self.await_words(name, r"listening on (\S+)\n")[1] for name in NAMES]
        for name in NAMES:
            for other in set(NAMES) - {name}:
                self.await_words(name, f"broker {other} is up")
        self.address = None
        self.settings = {"cluster.brokers": ",".join(addresses)}

    def test_a_sender_a_receiver_and_a_watcher_outlive_the_primary(self):
        watcher = self.opened(weir.Watcher, "run-*", settings=self.settings)
        sender = self.sender("run-1", settings=self.settings)
        receiver = self.receiver("run-1", settings=self.settings)
        sender.send(b"a")
        self.assertEqual(bytes(receiver.receive(LIMIT).data), b"a")
        self.assertEqual(watcher.receive(LIMIT), "run-1")

        status = weir.inspect_stream("run-1", settings=self.settings, timeout=LIMIT)
        dispose(self.brokers[status["replicas"][0]["broker"]])
        sender.send(b"b")
        sender.end(LIMIT)
        self.assertEqual(bytes(receiver.receive(LIMIT).data), b"b")
        self.store([b"c"], stream="run-2", settings=self.settings)
        self.assertEqual(watcher.receive(LIMIT), "run-2")
        self.assertRaises(weir.Timeout, watcher.receive, 0)
        self.assertEqual(weir.list_streams(settings=self.settings), ["run-1", "run-2"])
