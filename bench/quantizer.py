"""rabbet's int8 files beside their float sources, and beside those of ONNX Runtime's quantizer."""

import logging
import math
import sys
import time
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from bench import models
from bench.models import Feed
from bench.race import Effort, race
from bench.runtimes import PEERS, RABBET, Runtime
from bench.table import Ratio, Row

CALIBRATION, TESTS = 100, 32
METHODS = "MinMax", "Entropy", "Percentile", "Distribution"


def answers(runtime: Runtime, path: Path, feeds: Sequence[Feed]) -> list[Feed]:
    run = runtime.load(import_module(runtime.module), str(path), 2, feeds[0])
    return [dict(run(feed)) for feed in feeds]


def decibels(expected: Sequence[Feed], found: Sequence[Feed]) -> float:
    """Signal to error of the worst output, over all inputs."""

    def of(name: str) -> float:
        pairs = [
            (y[name].astype(np.float64), z[name]) for y, z in zip(expected, found, strict=True)
        ]
        noise = sum(np.sum((y - z) ** 2) for y, z in pairs)
        return 10 * math.log10(sum(np.sum(y**2) for y, _ in pairs) / noise) if noise else math.inf

    return min(map(of, expected[0]))


def peer_file(name: str, method: str, samples: Sequence[Feed]) -> Path:
    """`quantize_static` after its own preparation, per channel. Its files are kept."""
    import onnx
    from onnxruntime import quantization
    from onnxruntime.quantization.shape_inference import quant_pre_process

    from bench.quantized import Samples

    path = models.CACHE / "quantize_static" / f"{name}_{method}_{len(samples)}.onnx"
    if path.exists():
        return path
    path.parent.mkdir(parents=True, exist_ok=True)
    model = onnx.load(models.path(name))
    if model.opset_import[0].version < 13:
        model = onnx.version_converter.convert_version(model, 13)
    weights = {tensor.name for tensor in model.graph.initializer}
    for port in [port for port in model.graph.input if port.name in weights]:
        model.graph.input.remove(port)
    logging.disable(logging.WARNING)
    with TemporaryDirectory() as folder, redirect_stdout(sys.stderr):
        prepared = Path(folder, "prepared.onnx")
        onnx.save(model, prepared)
        quant_pre_process(prepared, prepared, skip_symbolic_shape=True)
        quantization.quantize_static(
            prepared,
            path.with_suffix(".part"),
            Samples(samples),
            per_channel=True,
            activation_type=quantization.QuantType.QUInt8,
            calibrate_method=quantization.CalibrationMethod[method],
            # Otherwise it holds every tensor of every sample at once.
            extra_options={"CalibStridedMinMax": 10},
        )
    return path.with_suffix(".part").replace(path)


def measure(name: str, with_peer: bool, quick: bool, threads: int, effort: Effort) -> Row:
    import rabbet

    source = models.path(name)
    samples = [models.inputs(name, seed) for seed in range(20 if quick else CALIBRATION)]
    tests = [models.inputs(name, CALIBRATION + seed) for seed in range(TESTS)]
    is_onnx = source.suffix == ".onnx"
    theirs = PEERS["onnxruntime" if is_onnx else "litert"]
    expected = answers(theirs, source, tests)
    with TemporaryDirectory() as folder:
        target = Path(folder, source.name)
        start = time.perf_counter()
        rabbet.quantize(source, target, activations="int8", data=samples, progress=False)
        row: Row = {"seconds": time.perf_counter() - start}
        row["size"] = Ratio(target.stat().st_size / source.stat().st_size)
        ours, floats = race([RABBET, RABBET], name, threads, effort, [target, source])
        row["speed-up"] = Ratio(ours.speedup_over(floats))
        for runtime in RABBET, theirs:
            row[f"dB in {runtime.title}"] = decibels(expected, answers(runtime, target, tests))
    if is_onnx and with_peer:
        # Without VNNI its own runtime lets their sums saturate, so they get the better of the two.
        files = [peer_file(name, method, samples) for method in METHODS]
        row["quantize_static's best dB"], size = max(
            (decibels(expected, answers(runtime, file, tests)), file.stat().st_size)
            for file in files
            for runtime in (RABBET, theirs)
        )
        row["its size"] = size / source.stat().st_size
    return row
