"""What Python can reach stays valid and unchanged, and holding it never stops a stream."""

import gc

import numpy

import weir
from support import FEW_BUFFERS, FRAME, PATIENT, BrokerTest, frame

COUNT = 40


class Loans(BrokerTest):
    def test_a_loop_keeps_getting_the_senders_own_buffers(self):
        with self.sender(settings=FEW_BUFFERS) as sender:
            for number in range(COUNT):
                loan = sender.loan((128, FRAME // 512), "<u4", meta={"early": number})
                with loan as array:
                    array[...] = number
                    loan.meta["late"] = True
                self.assertEqual((loan.is_copy, loan.position), (False, number))
        for message in self.receiver():
            self.assertEqual(message.data, frame(message.position))
            self.assertEqual((message.dtype, message.shape), ("<u4", (128, FRAME // 512)))
            self.assertEqual(message.meta, {"early": message.position, "late": True})
        self.assertEqual(message.position, COUNT - 1)

    def test_a_sent_loan_cannot_be_written(self):
        with self.sender() as sender:
            with sender.loan(3, "f4") as array:
                array[:] = 1
            with sender.loan(3) as view:
                view[:] = b"abc"
        for write in (
            lambda: array.fill(2),
            lambda: array.setflags(write=True),
            lambda: view.__setitem__(0, 0),
        ):
            self.assertRaises(ValueError, write)
        self.assertEqual(self.read(), [numpy.ones(3, "f4").tobytes(), b"abc"])

    def test_a_program_that_keeps_every_loan_gets_other_memory(self):
        kept, copies = [], []
        with self.sender(settings=FEW_BUFFERS) as sender:
            for number in range(COUNT):
                loan = sender.loan(FRAME // 4, "<u4")
                with loan as array:
                    array[:] = number
                kept.append(array[::-1])
                copies.append(loan.is_copy)
            self.assertEqual((copies[0], copies[-1]), (False, True))
            first = kept[0]
            self.assertEqual([each.tobytes() for each in kept], [*map(frame, range(COUNT))])

            kept.clear()
            with loan as array:
                array[:] = COUNT
            self.assertFalse(loan.is_copy)
        del sender, loan, array
        gc.collect()
        self.assertEqual(first.tobytes(), frame(0))
        self.assertEqual(self.read(), [*map(frame, range(COUNT + 1))])

    def test_a_loan_that_an_exception_leaves_is_not_sent(self):
        with self.sender(settings=FEW_BUFFERS) as sender:
            for _ in range(COUNT):
                loan = sender.loan(FRAME, "u1")
                with self.assertRaises(KeyError), loan:
                    raise KeyError
                self.assertEqual((loan.is_copy, loan.position), (False, None))
        self.assertEqual(self.read(), [])

    def test_loans_of_odd_shapes(self):
        with self.sender() as sender:
            for shape, dtype in [((), "f8"), ((0, 2), "u2"), (2, ("<i2", (3,))), (0, None)]:
                with sender.loan(shape, dtype):
                    pass
            self.assertRaises(weir.Misuse, sender.loan, -1)
            self.assertRaises(weir.Misuse, sender.loan, (2, 2))
            self.assertRaises(TypeError, sender.loan, 2, object)
            for shape in 2**31, (2**40, 2**40):
                with self.assertRaises(weir.TooLarge), sender.loan(shape, "u1"):
                    pass
        self.assertEqual([each.shape for each in self.receiver()], [(), (0, 2), (2, 3), None])

    def test_a_loan_outlives_a_close_that_times_out(self):
        sender = self.sender(settings=PATIENT)
        with self.assertRaises(weir.Closed), sender.loan(FRAME, "u1") as unsent:
            self.pause_broker()
            with sender.loan(FRAME, "u1") as sent:
                sent[:] = 7
            with self.assertRaises(weir.Timeout) as caught:
                sender.close(0.01)
            unsent[:] = 8
        self.assertEqual(caught.exception.fate, weir.Fate.MAYBE_STORED)
        self.assertEqual((set(sent), set(unsent)), ({7}, {8}))


class Received(BrokerTest):
    def test_a_program_that_keeps_every_message_gets_copies(self):
        with self.sender(settings=FEW_BUFFERS) as sender:
            for number in range(COUNT):
                data = frame(number)
                sent = [data[:3], data[3:]] if number % 2 else numpy.frombuffer(data, "<u4")
                sender.send(sent, {"number": number})
        with self.receiver(name="keeper", auto_ack=False) as receiver:
            kept = list(receiver)
            receiver.acknowledge(kept[-2])
        del receiver
        self.assertEqual((kept[0].is_copy, kept[-2].is_copy), (False, True))
        self.assertEqual([each.data for each in kept], [*map(frame, range(COUNT))])
        self.assertEqual([each.meta["number"] for each in kept], [*range(COUNT)])
        self.assertEqual({len(each.parts[0]) for each in kept[1::2]}, {3})
        self.assertEqual({(each.dtype, each.shape) for each in kept[::2]}, {("<u4", (FRAME // 4,))})
        self.assertEqual({each.array().ctypes.data % 64 for each in kept[::2]}, {0})
        self.assertEqual(self.read(name="keeper"), [frame(COUNT - 1)])

    def test_a_program_that_keeps_none_gets_no_copy(self):
        self.store(map(frame, range(COUNT)), settings=FEW_BUFFERS)
        self.assertEqual([message.is_copy for message in self.receiver()], [False] * COUNT)

    def test_a_view_keeps_its_buffer_after_the_message_and_the_receiver_have_gone(self):
        self.store(map(frame, range(COUNT)), settings=FEW_BUFFERS)
        with weir.Receiver("camera", self.address) as receiver:
            array, view = next(receiver).array()[4:], next(receiver).data[4:]
            self.assertEqual(sum(1 for _ in receiver), COUNT - 2)
        del receiver
        gc.collect()
        self.assertEqual((array.tobytes(), view), (frame(0)[4:], frame(1)[4:]))

    def test_kept_buffers_outlast_larger_messages(self):
        sizes = [100, *[1 << 19] * 6, *[2 << 20] * 4]
        settings = {
            "sender_to_broker.messages_per_batch": 1,
            "sender_to_broker.max_concurrent_batches": 2,
        }
        with self.sender(settings=settings) as sender, self.receiver() as receiver:
            kept = []
            for number, size in enumerate(sizes):
                with sender.loan(size, "u1") as array:
                    array[:] = number
                kept.append((array, receiver.receive().array()))
        for number, (sent, received) in enumerate(kept):
            self.assertEqual(sent.tobytes(), bytes([number]) * sizes[number])
            self.assertEqual(received.tobytes(), sent.tobytes())
