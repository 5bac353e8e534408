"""The Ray predictor and its example, on a real cluster in a network that has loopback alone."""

import os
import subprocess
import sys

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same, random_array
from support.needs import need_package, need_tool
from support.onnx_builder import Graph
from support.paths import ROOT

ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    'ip link set lo up && exec "$@"',
    "sh",
]


@pytest.mark.all_only
def test_two_nodes_give_one_processs_results_though_an_actor_dies(hub, tmp_path, monkeypatch):
    need_package("ray")
    need_tool("unshare")
    need_tool("ip")
    if problem := subprocess.run([*ISOLATED, "true"], capture_output=True, text=True).stderr:
        pytest.skip(f"the kernel allows no network namespace: {problem}")
    import pyarrow.parquet

    g = Graph()
    (tmp_path / "m.onnx").write_bytes(
        g.build(g.MatMul(g.input("x", ["n", 8]), g.weight(8, 5), outputs=["y"]))
    )
    np.save(tmp_path / "x.npy", x := random_array((64, 8)))
    path = hub("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    monkeypatch.syspath_prepend(ROOT / "examples")
    import embed

    inputs = embed.tokenize(embed.load_tokenizer(), embed.TEXTS)
    pyarrow.parquet.write_table(pyarrow.table({"text": embed.TEXTS}), tmp_path / "texts.parquet")

    example = ROOT / "examples/embed_table.py", tmp_path / "texts.parquet", tmp_path / "embedded"
    subprocess.run(
        [
            *ISOLATED,
            sys.executable,
            ROOT / "tests/python/support/ray_cluster.py",
            tmp_path,
            *example,
        ],
        env=os.environ | {"RAY_USAGE_STATS_ENABLED": "0"},
        check=True,
        timeout=600,
    )

    assert (tmp_path / "killed").exists() and len(list(tmp_path.glob("node-*"))) == 2
    rows = np.load(tmp_path / "rows.npz")
    assert sorted(rows["id"]) == list(range(len(x)))
    assert_same(rows["y"], rabbet.load(tmp_path / "m.onnx").run({"x": x})["y"][rows["id"]])
    table = pyarrow.parquet.read_table(tmp_path / "embedded").to_pydict()
    assert table["text"] == embed.TEXTS
    assert_same(np.float32(table["embedding"]), embed.pool(inputs, rabbet.load(path).run(inputs)))
