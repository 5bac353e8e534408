"""Each runtime behind one call, on its best settings for latency, in true float32 unless named."""

import importlib.util
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from bench.models import Feed

Run = Callable[[Feed], Mapping[str, Any]]


@dataclass(frozen=True)
class Runtime:
    title: str
    module: str
    # Takes the imported module, the file, the number of threads and a sample of the inputs.
    load: Callable[[Any, str, int, Feed], Run]

    @property
    def package(self) -> str:
        return self.module.partition(".")[0]

    def installed(self) -> bool:
        return importlib.util.find_spec(self.package) is not None


def _rabbet(rabbet: Any, path: str, threads: int, _: Feed, **options: str) -> Run:
    run: Run = rabbet.load(path, threads=threads, **options).run
    return run


def _onnxruntime(onnxruntime: Any, path: str, threads: int, _: Feed) -> Run:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(path, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return lambda feed: dict(zip(names, session.run(names, feed), strict=True))


def _openvino(openvino: Any, path: str, threads: int, sample: Feed, f32: bool = True) -> Run:
    core = openvino.Core()
    model = core.read_model(path)
    if model.is_dynamic():
        model.reshape({name: list(value.shape) for name, value in sample.items()})
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": threads,
        # Otherwise it uses no more threads than there are physical cores.
        "ENABLE_HYPER_THREADING": True,
    }
    if f32:
        settings["INFERENCE_PRECISION_HINT"] = "f32"
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return partial(request.infer, share_inputs=True, share_outputs=True)


def _litert(litert: Any, path: str, threads: int, _: Feed) -> Run:
    interpreter = litert.Interpreter(path, num_threads=threads)  # XNNPACK is its default.
    interpreter.allocate_tensors()
    inputs = {tensor["name"]: tensor["index"] for tensor in interpreter.get_input_details()}
    outputs = {tensor["name"]: tensor["index"] for tensor in interpreter.get_output_details()}

    def run(feed: Feed) -> Feed:
        for name, value in feed.items():
            interpreter.set_tensor(inputs[name], value)
        interpreter.invoke()
        return {name: interpreter.get_tensor(index) for name, index in outputs.items()}

    return run


def _signature_runner(litert: Any, path: str, threads: int, _: Feed) -> Run:
    runner = litert.Interpreter(path, num_threads=threads).get_signature_runner()
    names = {name: tensor["name"] for name, tensor in runner.get_input_details().items()}
    return lambda feed: runner(**{name: feed[tensor] for name, tensor in names.items()})


RABBET = Runtime("rabbet", "rabbet", _rabbet)
RABBET_MIN = Runtime("rabbet at min", "rabbet", partial(_rabbet, memory_limit="min"))
RABBET_BF16 = Runtime("rabbet bf16", "rabbet", partial(_rabbet, precision="bf16"))
# It computes in bfloat16 where the processor can.
OPENVINO_DEFAULT = Runtime("OpenVINO default", "openvino", partial(_openvino, f32=False))
PEERS = {
    "onnxruntime": Runtime("ONNX Runtime", "onnxruntime", _onnxruntime),
    "openvino": Runtime("OpenVINO", "openvino", _openvino),
    "litert": Runtime("LiteRT", "ai_edge_litert.interpreter", _litert),
}
# The same program on rabbet's stand-in for LiteRT, and on LiteRT.
DROP_INS = {
    way: (
        Runtime("rabbet", "rabbet.compat.litert", load),
        Runtime("LiteRT", PEERS["litert"].module, load),
    )
    for way, load in [("tensors", _litert), ("a signature", _signature_runner)]
}
