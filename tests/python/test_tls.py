"""The package encrypts, and loads libssl for that by itself."""

import subprocess

import weir
from support import BIN, BrokerTest, frame


class Tls(BrokerTest):
    scheme = "tls"
    broker_settings = ("pipeline.key_file=key",)

    def start_broker(self):
        subprocess.run([BIN / "weir", "keygen", self.folder / "key"], check=True)
        super().start_broker()

    def test_messages_travel_with_a_key_and_not_without(self):
        keyed = {"pipeline.key_file": str(self.folder / "key")}
        with self.sender(settings=keyed) as sender:
            sender.send(frame(7))
        self.assertEqual([bytes(each.data) for each in self.receiver(settings=keyed)], [frame(7)])
        with self.assertRaisesRegex(weir.BadSettings, "tls needs a key"):
            self.sender()
