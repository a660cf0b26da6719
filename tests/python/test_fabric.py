"""The package finds the libfabric transport, and says what that needs of the environment."""

import os
import re
from unittest import mock

from support import BrokerTest

PROGRAM = """
    with weir.Sender("camera", address) as sender:
        sender.send(bytes(100000))
    print([len(message.data) for message in weir.Receiver("camera", address)])
"""


class Fabric(BrokerTest):
    scheme = "ofi+tcp"

    def test_it_works_with_the_variables_that_its_refusal_names(self):
        refusal = self.finish(self.program(PROGRAM), 1).splitlines()[-1]
        self.assertIn("weir.BadSettings", refusal)
        with mock.patch.dict(os.environ, re.findall(r" ([A-Z_]+)=(\w+)", refusal)):
            self.assertEqual(self.finish(self.program(PROGRAM)), "[100000]\n")
