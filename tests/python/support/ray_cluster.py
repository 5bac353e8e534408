"""Runs the predictor on two Ray nodes, and kills an actor on the way. test_ray.py starts this.

usage: ray_cluster.py FOLDER SCRIPT [ARGS], where the script then runs on the same cluster.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import ray
from rabbet.ray import Predictor
from ray.cluster_utils import Cluster

folder = Path(sys.argv[1])


class Doomed(Predictor):
    """Dies once, at the batch that holds row 40."""

    def __call__(self, batch):
        if 40 in batch["id"] and not (folder / "killed").exists():
            (folder / "killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)
        node = ray.get_runtime_context().get_node_id()
        (folder / f"node-{node}").touch()
        return super().__call__(batch)


cluster = Cluster()
try:
    for _ in range(2):
        cluster.add_node(
            num_cpus=3,
            object_store_memory=100 << 20,
            include_dashboard=False,
            node_ip_address="127.0.0.1",
        )
    ray.init(address=cluster.address, _node_ip_address="127.0.0.1")
    x = np.load(folder / "x.npy")
    table = ray.data.from_items(
        [{"id": i, "pixels": row} for i, row in enumerate(x)], override_num_blocks=16
    )
    rows = table.map_batches(
        Doomed,
        fn_constructor_args=[folder / "m.onnx", {"x": "pixels"}],
        batch_size=4,
        num_cpus=2,
        compute=ray.data.ActorPoolStrategy(size=2),
    ).take_all()
    np.savez(folder / "rows.npz", **{key: [row[key] for row in rows] for key in rows[0]})
    ray.shutdown()
    subprocess.run(
        [sys.executable, *sys.argv[2:]],
        env=os.environ | {"RAY_ADDRESS": cluster.address},
        check=True,
    )
finally:
    ray.shutdown()
    cluster.shutdown()
