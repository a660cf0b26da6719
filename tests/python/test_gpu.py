"""Arrays on the stand-in driver's GPUs are sent and filled through DLPack."""

import asyncio
import ctypes
import os
import threading
import types
import weakref
from ctypes import CFUNCTYPE, byref, c_char_p, c_int, c_size_t, c_void_p

import numpy

import weir
from support import BIN, FEW_BUFFERS, FRAME, LIMIT, BrokerTest, frame

# The library then finds it loaded, as it would the real one.
cuda = ctypes.CDLL(str(BIN.parent / "tests/gpu/libcuda.so.1"))
ctypes.pythonapi.PyCapsule_GetPointer.restype = c_void_p
ctypes.pythonapi.PyCapsule_GetPointer.argtypes = [ctypes.py_object, c_char_p]
ctypes.pythonapi.PyCapsule_New.restype = ctypes.py_object
ctypes.pythonapi.PyCapsule_New.argtypes = [c_void_p, c_char_p, c_void_p]
VERSIONED = b"dltensor_versioned"


class StandIn(ctypes.Structure):
    _fields_ = (
        ("hold", CFUNCTYPE(None, c_void_p, c_int)),
        ("write", CFUNCTYPE(None, c_void_p, c_void_p, c_char_p, c_size_t)),
        ("read", CFUNCTYPE(None, c_void_p, c_void_p, c_void_p, c_size_t)),
    )


driver = StandIn.in_dll(cuda, "stand_in")


def setUpModule():
    context = c_void_p()
    cuda.cuInit(0)
    cuda.cuDevicePrimaryCtxRetain(byref(context), 0)
    cuda.cuCtxPushCurrent_v2(context)


def new_stream():
    stream = c_void_p()
    cuda.cuStreamCreate(byref(stream), 1)
    return stream.value


class GpuArray:
    """Its capsules are NumPy's own, made to point at the GPU. Each keeps `twin` alive."""

    def __init__(self, like, stream=None):
        self.twin = numpy.empty_like(like)
        self.stream = stream or new_stream()
        self.address = c_void_p()
        self.asked = []
        cuda.cuMemAlloc_v2(byref(self.address), c_size_t(max(like.nbytes, 1)))
        self.write(like)

    def write(self, values):
        driver.write(self.stream, self.address, values.tobytes(), values.nbytes)

    def read(self):
        values = numpy.empty_like(self.twin)
        driver.read(self.stream, values.ctypes.data, self.address, values.nbytes)
        return values

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream):
        self.asked.append(stream)
        if stream != self.stream:
            cuda.cuStreamSynchronize(c_void_p(self.stream))
        capsule = self.twin.__dlpack__()
        pointer = ctypes.pythonapi.PyCapsule_GetPointer(capsule, b"dltensor")
        c_void_p.from_address(pointer).value = self.address.value
        return capsule


class ReadOnlyArray(GpuArray):
    """It speaks version 1, which has flags."""

    def __dlpack__(self, *, stream, max_version):
        self.old = super().__dlpack__(stream=stream)
        tensor = ctypes.string_at(ctypes.pythonapi.PyCapsule_GetPointer(self.old, b"dltensor"), 48)
        self.new = ctypes.create_string_buffer(numpy.uint64([1, 0, 0, 1]).tobytes() + tensor)
        return ctypes.pythonapi.PyCapsule_New(self.new, VERSIONED, None)


class Tensors(BrokerTest):
    def hold(self, stream):
        """Stops the stream, and returns what lets it go on."""
        out, into = os.pipe()
        self.addCleanup(os.close, into)
        driver.hold(stream, out)
        return lambda: os.write(into, b".")

    def test_an_array_keeps_its_values_dtype_and_shape(self):
        arrays = [
            numpy.arange(24, dtype="float32").reshape(2, 3, 4),
            numpy.arange(5, dtype="uint8"),
            numpy.array(7 + 1j),
            numpy.empty((0, 3), "int16"),
        ]
        with self.sender(gpu=0) as sender:
            for number, array in enumerate(arrays):
                self.assertEqual(sender.send(GpuArray(array), meta={"n": number}), number)
        with self.receiver(gpu=0) as receiver:
            for number, array in enumerate(arrays):
                message, out = receiver.receive(LIMIT), GpuArray(numpy.zeros_like(array))
                receiver.copy_to_gpu(message, out)
                self.assertEqual((message.dtype, message.shape), (array.dtype.str, array.shape))
                self.assertEqual(message.meta, {"n": number})
                self.assertEqual(out.read().tobytes(), array.tobytes())
                self.assertEqual(out.asked, [1])

    def test_without_a_stream_the_array_is_free_when_send_returns(self):
        array = GpuArray(numpy.uint8([1, 2]))
        with self.sender() as sender:
            threading.Timer(0.05, self.hold(None)).start()
            sender.send(array)
            array.write(numpy.uint8([8, 9]))
            array.read()
        self.assertEqual(self.read(), [b"\1\2"])

    def test_with_a_stream_nothing_waits_and_the_array_is_kept_until_it_is_copied(self):
        array = GpuArray(numpy.uint8([1, 2]))
        stream, twin = array.stream, weakref.ref(array.twin)
        with self.sender() as sender:
            let_go = self.hold(stream)
            for given in (
                stream,
                types.SimpleNamespace(cuda_stream=stream),
                types.SimpleNamespace(ptr=stream),
            ):
                array.write(numpy.uint8([sender.position, 5]))
                sender.send(array, timeout=0, cuda_stream=given)
            self.assertEqual(array.asked, [stream] * 3)
            del array
            self.assertIsNotNone(twin())
            self.assertRaises(weir.Timeout, sender.wait_copied, timeout=0)
            let_go()
            sender.wait_copied(timeout=LIMIT)
            self.assertIsNone(twin())
        self.assertEqual(self.read(), [b"\0\5", b"\1\5", b"\2\5"])

    def test_messages_that_were_moved_out_of_the_buffers_can_be_copied_too(self):
        self.store(map(frame, range(8)), settings=FEW_BUFFERS)
        with self.receiver(settings=FEW_BUFFERS) as receiver:
            messages = list(receiver)
            self.assertEqual({message.is_copy for message in messages}, {False, True})
            for number, message in enumerate(messages):
                out = GpuArray(numpy.zeros(FRAME // 4, "uint32"))
                receiver.copy_to_gpu(message, out, cuda_stream=out.stream)
                self.assertEqual(out.read().tobytes(), frame(number))

    def test_asyncio_goes_on_while_a_copy_waits(self):
        async def relay(array, out):
            async with weir.AsyncSender("camera", self.address, gpu=0) as sender:
                asyncio.get_running_loop().call_later(0.01, self.hold(array.stream))
                await sender.send(array, cuda_stream=array.stream)
                await sender.wait_copied(timeout=LIMIT)
            async with weir.AsyncReceiver("camera", self.address, gpu=0) as receiver:
                receiver.copy_to_gpu(await receiver.receive(LIMIT), out, cuda_stream=out.stream)

        out = GpuArray(numpy.int64([0, 0]))
        asyncio.run(relay(GpuArray(numpy.int64([3, 4])), out))
        self.assertEqual(list(out.read()), [3, 4])

    def test_what_cannot_be_done_is_refused(self):
        values = numpy.arange(6, dtype="int32").reshape(2, 3)
        foreign = types.SimpleNamespace(__dlpack_device__=lambda: (10, 0))
        with self.sender() as sender:
            self.assertRaisesRegex(weir.Misuse, "contiguous", sender.send, GpuArray(values.T))
            self.assertRaisesRegex(TypeError, "cannot be a part", sender.send, [GpuArray(values)])
            self.assertRaisesRegex(TypeError, "only CUDA's", sender.send, foreign)
            self.assertRaisesRegex(weir.Misuse, "only for", sender.send, b"data", cuda_stream=1)
            self.assertEqual(sender.send(ReadOnlyArray(values)), 0)
        with self.receiver() as receiver:
            message = receiver.receive(LIMIT)
            self.assertEqual(message.array().tolist(), values.tolist())
            for out, error, text in (
                (values.copy(), TypeError, "on a GPU"),
                (ReadOnlyArray(values), weir.Misuse, "cannot be written"),
                (GpuArray(values.ravel()), weir.Misuse, "alike"),
                (GpuArray(values.astype("float32")), weir.Misuse, "alike"),
            ):
                self.assertRaisesRegex(error, text, receiver.copy_to_gpu, message, out)
        self.assertRaisesRegex(weir.BadSettings, "no GPU 5", self.sender, gpu=5)

    def test_another_librarys_array_on_the_host_is_sent_as_numpys_would_be(self):
        values = numpy.arange(6.0).reshape(2, 3).T

        class Tensor:
            def __dlpack__(self, **options):
                return values.__dlpack__(**options)

            def __dlpack_device__(self):
                return values.__dlpack_device__()

        self.store([Tensor()])
        self.assertEqual(self.receiver().receive(LIMIT).array().tolist(), values.tolist())
