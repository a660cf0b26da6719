"""What a program sends is what another receives: bytes, arrays, parts and metadata."""

import array
import ctypes
import json
import struct
import time
from unittest import mock

import numpy

import weir
from support import BrokerTest

PADDED = numpy.dtype([("flag", "u1"), ("value", ">f8"), ("pair", "<i2", (2, 3))], align=True)
NESTED = numpy.dtype([(("Zeit", "at"), "M8[us]"), ("inner", PADDED, (2,)), ("größe", "U3")])


def filled(shape, dtype):
    result = numpy.zeros(shape, dtype)
    result.reshape(-1).view("u1")[::4] = 65
    return result


class Messages(BrokerTest):
    def round_trip(self, sent):
        self.store(sent)
        received = list(self.receiver())
        self.assertEqual([message.position for message in received], list(range(len(sent))))
        return received

    def test_bytes_of_any_kind_arrive_whole(self):
        large = bytes(range(256)) * 20000
        sent = [b"a", b"", bytearray(b"bc"), memoryview(b"0123456")[::2], large, memoryview(b"xy")]
        before_ns = time.time_ns()
        for message, data in zip(self.round_trip(sent), sent):
            self.assertEqual(message.data, data)
            self.assertTrue(message.data.readonly)
            self.assertEqual((message.meta, message.dtype, message.shape), ({}, None, None))
            self.assertEqual(message.parts, [data])
            self.assertEqual(message.array().tobytes(), bytes(data))
            self.assertFalse(message.after_gap)
            self.assertLess(abs(message.time_ns - before_ns), 3600e9)

    def test_an_array_keeps_its_dtype_and_shape(self):
        grid = numpy.arange(24, dtype="<u2").reshape(4, 6)
        sent = [
            *(grid, grid.T, grid[::-2, 1::3], grid[:, 1], grid.astype(">f4"), grid * 1j, grid > 7),
            *(numpy.array(2.5), numpy.int8(-3), numpy.broadcast_to(grid, (2, 4, 6))),
            *(numpy.empty((0, 3), "i4"), numpy.empty(3, []), numpy.array([b"ab", b"c"])),
            numpy.array(["2024-02-29T12:00", "1969-01-01"], "datetime64[ns]"),
            numpy.array([5, -6], "timedelta64[25ms]"),
            *(numpy.array(["é", "long"]), filled(5, PADDED), filled((2, 2), NESTED)),
            filled(4, PADDED)[["pair", "flag"]],
        ]
        for message, original in zip(self.round_trip(sent), sent):
            with self.subTest(original=original):
                got = message.array()
                self.assertEqual((got.dtype, got.shape), (original.dtype, original.shape))
                self.assertEqual(message.shape, original.shape)
                self.assertTrue(numpy.array_equal(got, original))

    def test_a_received_array_is_an_aligned_view_that_cannot_be_written(self):
        for message in self.round_trip([b"odd", numpy.arange(3, dtype="u1"), numpy.ones(9)])[1:]:
            got = message.array()
            self.assertFalse(message.is_copy)
            self.assertTrue(numpy.shares_memory(got, numpy.frombuffer(message.data, "u1")))
            self.assertEqual(got.ctypes.data % 64, 0)
            with self.assertRaises(ValueError):
                got.flags.writeable = True

    def test_other_typed_buffers_become_arrays(self):
        grid = (ctypes.c_int16.__ctype_be__ * 2 * 2)((1, 2), (3, -4))
        sent = [array.array("d", [1.5, 2]), grid, memoryview(b"abcdef").cast("B", (2, 3))]
        first, second, third = (message.array() for message in self.round_trip(sent))
        self.assertEqual((first.dtype, first.tolist()), ("f8", [1.5, 2]))
        self.assertEqual((second.dtype, second.tolist()), (">i2", [[1, 2], [3, -4]]))
        self.assertEqual((third.dtype, third.shape), ("u1", (2, 3)))

    def test_parts_keep_their_boundaries(self):
        sent = [[b"head", b"", numpy.array([[1, 2], [3, 4]], "u1").T], (b"",), [b"one"]]
        self.assertEqual(
            [message.parts for message in self.round_trip(sent)],
            [[b"head", b"", b"\1\3\2\4"], [b""], [b"one"]],
        )

    def test_metadata_is_stored_as_json(self):
        meta = {"frame": 2**63, "name": "é\0", "roi": [1, {"x": None}], "gain": 0.1}
        with self.sender() as sender:
            sender.send(b"", meta)
            sender.send(data=b"x", meta={"n": numpy.uint16(7), "v": numpy.arange(2)})
        first, second = self.receiver()
        self.assertEqual((first.meta, json.loads(first.raw_meta)), (meta, meta))
        self.assertEqual(second.meta, {"n": 7, "v": [0, 1]})

    def test_what_cannot_be_sent_is_refused_and_the_sender_goes_on(self):
        objects = numpy.array([None, 1])
        with self.sender(settings={"sender_to_broker.message_size": 100000}) as sender:
            for error, arguments, keywords in [
                (TypeError, [objects], {}),
                (TypeError, [memoryview(objects)], {}),
                (TypeError, [numpy.zeros(2, [("a", "O")])], {}),
                (TypeError, [[b"a", objects]], {}),
                (TypeError, [numpy.ma.array([1, 2], mask=[0, 1])], {}),
                (TypeError, ["text"], {}),
                (TypeError, [], {}),
                (TypeError, [b"a", {}, 1, 2], {}),
                (TypeError, [b"a"], {"data": b"b"}),
                (TypeError, [b"a"], {"metta": {}}),
                (TypeError, [b"a"], {"meta": [1]}),
                (TypeError, [b"a"], {"meta": {"a": object()}}),
                (TypeError, [b"a"], {"timeout": "1"}),
                (ValueError, [b"a"], {"timeout": -1}),
                (ValueError, [b"a"], {"timeout": float("nan")}),
                (ValueError, [b"a"], {"meta": {"a": float("nan")}}),
                (weir.Misuse, [[]], {}),
                (weir.TooLarge, [b"a"], {"meta": {"a": "b" * 65536}}),
                (weir.TooLarge, [bytes(100001)], {}),
            ]:
                with self.subTest(keywords=keywords), self.assertRaises(error):
                    sender.send(*arguments, **keywords)
            self.assertEqual(sender.send(b"good"), 0)
        self.assertEqual(self.read(), [b"good"])

    def test_a_senseless_dtype_or_shape_is_an_error_that_leaves_the_data(self):
        def record(formats, offsets, itemsize=8):
            fields = {"names": ["a"], "formats": formats, "offsets": offsets, "itemsize": itemsize}
            return json.dumps(fields)

        cases = [
            *((dtype, [1]) for dtype in ["O", "|O8", "object", "T", "", "é", "i4,i4", "(2,)i4"]),
            *((dtype, [1]) for dtype in ["<M8[ns/0]", "<M8[0s]", "<U1073741826", "<i3", "{", "{}"]),
            ('{"formats":' + "[" * 5000, [1]),
            (record(["O"], [0]), [1]),
            (record([["O", [1]]], [0]), [1]),
            (record(["<i8"], [4]), [1]),
            (record(["<i8"], [-8]), [1]),
            (record(["<i8"], [2**31 - 4]), [1]),
            (record(["<i8"], []), [1]),
            (record([["<i8", [2**29]]], [0]), [1]),
            (record(["<i8"], [0], 2**32 + 8), [1]),
            *(("<i8", shape) for shape in [[2], [0], [2**61 + 1], [2**64 - 1] * 2]),
            ("<i4", []),
        ]
        with self.sender() as sender:
            for dtype, shape in cases:
                layout = (dtype, struct.pack(f"={len(shape)}Q", *shape), b"")
                loan = sender._loan(8, None)
                loan.data[:] = b"12345678"
                sender._send_loan(loan, layout, None, None)
            empty = ("<i8", struct.pack("=2Q", 0, 2**63), b"")
            sender._send_loan(sender._loan(0, None), empty, None, None)
        *received, last = self.receiver()
        self.assertEqual(len(received), len(cases))
        self.assertRaises(weir.BadMessage, last.array)
        for message, case in zip(received, cases):
            with self.subTest(case=case):
                self.assertRaises(weir.BadMessage, message.array)
                self.assertEqual(message.data, b"12345678")

    def test_metadata_that_is_no_json_object_is_an_error_that_leaves_the_bytes(self):
        cases = [b"\x80\x04N.", b"[1]", b"{", b"[" * 60000]
        with self.sender() as sender, mock.patch("weir._meta._encoder") as encoder:
            for stored in cases:
                encoder.encode().encode.return_value = stored
                sender.send(b"x", {"any": 1})
        received = list(self.receiver())
        self.assertEqual([message.raw_meta for message in received], cases)
        for message in received:
            self.assertRaises(weir.BadMessage, getattr, message, "meta")

    def test_numpy_is_optional(self):
        program = self.program("""
            import array
            sys.modules["numpy"] = None
            with weir.Sender("camera", address) as sender:
                sender.send(array.array("H", [1, 2]), {"a": 1})
                with sender.loan(2) as view:
                    view[:] = b"hi"
            first, second = weir.Receiver("camera", address)
            print(first.dtype, first.shape, first.meta, bytes(second.data))
            try:
                first.array()
            except ImportError:
                print("no array")
        """)
        self.assertEqual(self.finish(program), "<u2 (2,) {'a': 1} b'hi'\nno array\n")
