"""The benchmark runs, and reports what it could not measure."""

import json
import os
import re
import subprocess
import sys

import pytest
from support.paths import ROOT

from bench.operators import suite as operators


def benchmark(*options, **variables):
    command = [sys.executable, "-m", "bench", "--quick", "--suites", "streaming", "--threads", "1"]
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.run(
        [*command, *options], cwd=ROOT, env=environment, capture_output=True, text=True, timeout=300
    )


def test_compares_the_same_work(shared, tmp_path):
    done = benchmark("--models", "dtln", "--json", tmp_path / "out.json", RABBET_SHARED=shared)
    assert done.returncode == 0, done.stderr
    assert "\n| dtln | " in done.stdout
    (table,) = json.loads((tmp_path / "out.json").read_text())["tables"].values()
    assert list(table["dtln"]) == ["rabbet ms", "ONNX Runtime ms", "speed-up", "difference"]
    assert table["dtln"]["difference"] < 1e-4


def test_compares_inputs_that_were_never_seen(tmp_path):
    options = "--suites", "changing", "--models", "keras_loop", "--json", tmp_path / "out.json"
    done = benchmark(*options, RABBET_BENCH_CACHE=tmp_path)
    assert done.returncode == 0, done.stderr
    (table,) = json.loads((tmp_path / "out.json").read_text())["tables"].values()
    assert {"speed-up", "at a repeated shape"} < set(table["keras_loop"])
    assert table["keras_loop"]["difference"] < 1e-4


def test_names_models_that_are_absent_or_fail(tmp_path):
    (tmp_path / "models" / "dtln").mkdir(parents=True)
    (tmp_path / "models" / "dtln" / "model_1.onnx").touch()
    done = benchmark(RABBET_SHARED=tmp_path)
    assert done.returncode == 1
    assert "left out gtcrn" in done.stderr
    assert "failed: dtln\n" in done.stderr


def documented_operators(format):
    """Those of a domain have its prefix, which for the preview domains is their last word."""
    for section in (ROOT / "docs" / "operators.md").read_text().split(f"\n## {format}")[1:]:
        domain = re.match(r"(?:, domain (\S+)\n)?", section)[1]
        prefix = f"{domain.rpartition('.')[2].replace('microsoft', 'ms')}." if domain else ""
        names = re.findall(r"^[|-] `(\w+)`", section.partition("\n## ")[0], re.MULTILINE)
        yield from (prefix + name for name in names)


@pytest.mark.parametrize("format", ["ONNX", "TFLite"])
def test_every_operator_is_drawn_or_has_a_reason(format):
    lists = [x.generators for x in operators.FORMATS.values() if x.title.startswith(format)]
    known = [name for each in lists for name in [*each.rows, *each.reasons]]
    assert sorted(known) == sorted(documented_operators(format))


@pytest.mark.slow
@pytest.mark.parametrize("name", operators.FORMATS)
def test_a_draw_of_each_operator_gives_the_peers_answer(name):
    results = operators.measure(name, operators.FORMATS[name].generators.rows, seed=0, draws=1)
    assert [f"{result.draw}: {result.fault}" for result in results if result.fault] == []
