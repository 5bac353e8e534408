"""Quantizes a network of the zoo statically, to QDQ form: `python -m bench.quantized NAME FILE`."""

import sys
from collections.abc import Iterable
from pathlib import Path

from onnxruntime.quantization import (
    CalibrationDataReader,
    QuantType,
    quantize_dynamic,
    quantize_static,
)

from bench import models


class Samples(CalibrationDataReader):
    def __init__(self, feeds: Iterable[models.Feed]) -> None:
        self._all = list(feeds)
        self._feeds = iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def set_range(self, start_index: int, end_index: int) -> None:
        self._feeds = iter(self._all[start_index:end_index])

    def get_next(self) -> models.Feed | None:
        return next(self._feeds, None)


def quantize(source: Path, path: Path, samples: Iterable[models.Feed] | None) -> None:
    """Unsigned activations by signed weights, which is ONNX Runtime's fastest choice on x86.

    With no samples, the activations' scales are found in each run.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".part")
    weights = {"per_channel": True, "weight_type": QuantType.QInt8}
    if samples is None:
        quantize_dynamic(source, unfinished, ["MatMul"], **weights)
    else:
        reader = Samples(samples)
        quantize_static(source, unfinished, reader, activation_type=QuantType.QUInt8, **weights)
    unfinished.replace(path)


def build(name: str, path: Path) -> None:
    quantize(models.path(name), path, (models.inputs(name, seed) for seed in range(4)))


if __name__ == "__main__":
    build(sys.argv[1], Path(sys.argv[2]))
