"""CUDA tensors that cross to and from other libraries."""

import ctypes

import numpy as np
import pytest
import rabbet
import rabbet.compat.onnxruntime as ort
from rabbet import DeviceTensor
from support.arrays import assert_same, random_array
from support.backends import CUDA
from support.drivers import under
from support.needs import need_package
from support.onnx_builder import Graph

needs_cuda = pytest.mark.skipif(not CUDA, reason="there is no CUDA device")


@pytest.fixture
def torch():
    need_package("torch")
    import torch

    return torch


def doubling():
    g = Graph()
    return g.build(g.Mul(g.input("x", ["rows", 8]), 2.0, outputs=["y"]))


@needs_cuda
@pytest.mark.all_only
def test_takes_pytorch_tensors_on_their_stream(torch):
    model = rabbet.load(doubling(), backend="cuda")
    model.run({"x": random_array((4, 8))})
    with torch.cuda.stream(torch.cuda.Stream()):
        memory = torch.zeros(80, device="cuda")
        torch.cuda._sleep(50_000_000)
        x, y = memory[1:33].view(4, 8).normal_(), memory[48:].view(4, 8)
        model.run({"x": x}, out={"y": y})
        assert_same(y.cpu().numpy(), (2 * x).cpu().numpy())


@needs_cuda
@pytest.mark.all_only
def test_pytorch_takes_device_tensors_where_they_lie(torch):
    x = random_array((4, 8))
    y = DeviceTensor.upload("cuda", x)
    with torch.cuda.stream(torch.cuda.Stream()):
        view = torch.from_dlpack(y)
        rabbet.load(doubling(), backend="cuda").run({"x": x}, out={"y": y})
        assert view.is_cuda
        assert view.data_ptr() == y._address
        del y
        assert_same(view.cpu().numpy(), 2 * x)


def test_an_opencl_tensor_has_no_address_to_export():
    with pytest.raises(BufferError, match="map"):
        DeviceTensor.upload("opencl", np.zeros(3)).__dlpack__()


def bind_on_cuda(providers):
    session = ort.InferenceSession(doubling(), providers=providers)
    binding = session.io_binding()
    binding.bind_output("y", "cuda")
    addresses = []
    for seed, rows in enumerate([4, 4, 6]):
        x = random_array((rows, 8), seed=seed)
        value = ort.OrtValue.ortvalue_from_shape_and_type(x.shape, np.float32, "cuda", 0)
        value.update_inplace(x)
        binding.bind_input("x", "cuda", 0, np.float32, value.shape(), value.data_ptr())
        session.run_with_iobinding(binding)
        (y,) = binding.get_outputs()
        assert (y.device_name(), y.__dlpack_device__()) == ("cuda", (2, 0))
        assert_same(binding.copy_outputs_to_cpu()[0], 2 * x)
        addresses.append(y.data_ptr())
    assert addresses[0] == addresses[1] != addresses[2]

    # A result goes round as the next input.
    binding.bind_ortvalue_input("x", y)
    session.run_with_iobinding(binding)
    assert_same(binding.get_outputs()[0].numpy(), 4 * x)
    shared = ort.OrtValue.from_dlpack(y)
    assert shared.data_ptr() == y.data_ptr()
    assert_same(session.run(None, {"x": shared})[0], 4 * x)
    binding.bind_ortvalue_output("y", value)
    session.run_with_iobinding(binding)
    assert_same(value.numpy(), 4 * x)


def bind_on_idle_cuda(driver):
    bind_on_cuda(["CPUExecutionProvider"])
    value = ort.OrtValue.ortvalue_from_numpy(np.array([7], np.int32), "cuda")
    assert ctypes.c_int32.from_address(value.data_ptr()).value == 7


def test_binds_cuda_memory_for_the_cpu(tmp_path):
    under("idle cuda", tmp_path, bind_on_idle_cuda)


@needs_cuda
def test_binds_cuda_memory():
    bind_on_cuda(["CUDAExecutionProvider"])


WAYS = ["synchronize_inputs", "synchronize_outputs", "user_compute_stream"]


def bound_session(way, stream, x_address, y_address):
    """Gives a function that doubles x[1, 8] into y, after waiting for the stream in that way."""
    options = {"user_compute_stream": str(stream)} if way == "user_compute_stream" else {}
    session = ort.InferenceSession(doubling(), providers=[("CUDAExecutionProvider", options)])
    binding = session.io_binding()
    binding.bind_input("x", "cuda", 0, np.float32, [1, 8], x_address)
    binding.bind_output("y", "cuda", 0, np.float32, [1, 8], y_address)

    def run():
        if not options:
            getattr(binding, way)()
        session.run_with_iobinding(binding)

    return session, run


class Pending(ctypes.Structure):
    _fields_ = [("stream", ctypes.c_void_p), ("to", ctypes.c_void_p), ("value", ctypes.c_float)]


def wait_on_idle_cuda(driver):
    """The device runs nothing, so the CPU does the work on its memory."""
    library = ctypes.CDLL("libcuda.so.1")
    pending = Pending.in_dll(library, "pending")
    ctypes.c_int.in_dll(library, "major").value = 7
    for number, way in enumerate(WAYS, 1):
        x, y = (DeviceTensor.upload("cuda", np.zeros((1, 8), np.float32)) for _ in range(2))
        with pytest.warns(UserWarning, match="compute capability 7.0"):
            _, run = bound_session(way, 0x5000, x._address, y._address)
        pending.stream, pending.to, pending.value = 0x5000, x._address, number
        run()
        assert y.numpy()[0, 0] == 2 * number, way


def test_a_bound_input_is_not_read_early(tmp_path):
    under("idle cuda", tmp_path, wait_on_idle_cuda)


@needs_cuda
@pytest.mark.all_only
@pytest.mark.parametrize("way", WAYS)
def test_a_bound_cuda_input_waits_for_pytorchs_stream(torch, way):
    stream, (x, y) = torch.cuda.Stream(), torch.zeros(2, 1, 8, device="cuda")
    session, run = bound_session(way, stream.cuda_stream, x.data_ptr(), y.data_ptr())
    assert session.get_providers()[0] == "CUDAExecutionProvider"
    # The first turn compiles and loads kernels, which waits for the device anyway.
    for value in 1, 2, 3:
        with torch.cuda.stream(stream):
            torch.cuda._sleep(200_000_000)
            x.fill_(value)
        run()
        assert y.tolist() == [[2 * value] * 8]


@needs_cuda
@pytest.mark.all_only
@pytest.mark.parametrize("given", ["OrtValue", "DLPack"])
def test_a_cuda_feed_waits_for_the_users_stream(torch, given):
    stream, x = torch.cuda.Stream(), torch.zeros(1, 8, device="cuda")
    provider = "CUDAExecutionProvider", {"user_compute_stream": str(stream.cuda_stream)}
    session = ort.InferenceSession(doubling(), providers=[provider])
    feeds = {"x": ort.OrtValue.from_dlpack(x) if given == "OrtValue" else x}
    for value in 1, 2, 3:
        with torch.cuda.stream(stream):
            torch.cuda._sleep(200_000_000)
            x.fill_(value)
        assert session.run(None, feeds)[0].tolist() == [[2 * value] * 8]
