"""Deep and wide graphs load, run and unload on a small stack."""

import pytest
from support.arrays import assert_same
from support.onnx_builder import ort_run
from support.tflite_builder import LiteRT

from bench import graphs, growth, probes


def case(name):
    quick = name in ("fusable.onnx", "views.onnx", "constants.onnx", "unfusable.tflite")
    return pytest.param(name, marks=() if quick else pytest.mark.slow)


@pytest.mark.parametrize("name", [case(name) for name in graphs.NAMES])
def test_nothing_recurses_on_depth(name, tmp_path):
    content = graphs.build(name, 4000)
    (tmp_path / name).write_bytes(content)
    _, found = probes.apart(growth.once, tmp_path / name)
    feed = growth.feed()
    results = ort_run(content, feed) if name.endswith(".onnx") else LiteRT(content).run(feed)
    assert_same(found, *results.values())
