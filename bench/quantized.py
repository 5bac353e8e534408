"""Quantizes a network of the zoo statically, to QDQ form: `python -m bench.quantized NAME FILE`."""

import sys
from pathlib import Path

from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

from bench import models


class _Samples(CalibrationDataReader):
    def __init__(self, name: str) -> None:
        self._feeds = (models.inputs(name, seed) for seed in range(4))

    def get_next(self) -> models.Feed | None:
        return next(self._feeds, None)


def build(name: str, path: Path) -> None:
    """Unsigned activations by signed weights, which is ONNX Runtime's fastest choice on x86."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".part")
    quantize_static(
        models.path(name),
        unfinished,
        _Samples(name),
        per_channel=True,
        activation_type=QuantType.QUInt8,
        weight_type=QuantType.QInt8,
    )
    unfinished.replace(path)


if __name__ == "__main__":
    build(sys.argv[1], Path(sys.argv[2]))
