"""The programs in docs/examples do what they say."""

import json
from pathlib import Path

import h5py
import numpy

from support import BrokerTest, wait_for

EXAMPLES = Path(__file__).resolve().parents[2] / "docs" / "examples"


def send_frames(sender, numbers):
    for number in numbers:
        sender.send(numpy.full((32, 48), number, "<u2"), {"frame": number})


class Examples(BrokerTest):
    def start_writer(self):
        example = EXAMPLES / "hdf5_writer.py"
        return self.spawn(example, self.address, "camera", "out", "--frames-per-file=4")

    def check_files(self, count):
        rows = []
        for path in sorted(self.folder.glob("out/*")):
            with h5py.File(path) as file:
                self.assertEqual(file["frames"].dtype, "<u2")
                self.assertEqual(file["frames"].shape[1:], (32, 48))
                for frame, position, meta in zip(file["frames"], file["position"], file["meta"]):
                    rows.append((set(frame.flat), position, json.loads(meta)))
        self.assertEqual(rows, [({each}, each, {"frame": each}) for each in range(count)])

    def test_the_hdf5_writer_has_each_frame_once_after_a_kill_and_an_abort(self):
        with self.sender() as sender:
            writer = self.start_writer()
            send_frames(sender, range(10))
            wait_for((self.folder / "out/frames-000000000004.h5").exists)
            wait_for((self.folder / "out/unfinished").exists)
            writer.kill()
            writer.wait()
            send_frames(sender, range(10, 14))
            sender.abort("a fuse blew")
        self.assertIn("a fuse blew", self.finish(self.start_writer(), 1))
        self.check_files(14)

        with self.sender(resume=True) as sender:
            send_frames(sender, range(14, 19))
        self.finish(self.start_writer())
        self.check_files(19)
        self.assertEqual(self.read(name="hdf5"), [])

    def test_the_viewer_shows_the_newest_frame(self):
        with self.sender() as sender:
            send_frames(sender, range(3))
            sender.flush()
            viewer = self.spawn(EXAMPLES / "viewer.py", self.address, "camera")
            self.assertEqual(viewer.stdout.readline(), "watching camera\n")
            for number in 3, 4:
                send_frames(sender, [number])
                shown = viewer.stdout.readline()
                self.assertEqual(shown, f"{number}: (32, 48) uint16, mean {number}.0\n")
        self.assertEqual(self.finish(viewer), "")
