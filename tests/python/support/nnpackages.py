"""Writes nnpackages."""

import json

from support.tflite_builder import Net, circle, node
from support.tflite_cases import f

CHAIN = {
    "pkg-inputs": ["1:0:0", "0:0:1"],
    "pkg-outputs": ["0:0:0", "1:0:0"],
    "model-connect": [{"from": "1:0:0", "to": ["0:0:0"]}],
}


def package(folder, nets, manifest):
    (folder / "metadata").mkdir(parents=True)
    names = [f"model{place}" for place in range(len(nets))]
    for name, net in zip(names, nets, strict=True):
        (folder / name).write_bytes(net.bytes())
    manifest = {"major-version": "1", "minor-version": "3", "models": names} | manifest
    (folder / "metadata/MANIFEST").write_text("\ufeff" + json.dumps(manifest))
    return folder


def chain(folder, **changes):
    nets = [Net(node("SUB", f(4), f(4)), schema=circle), Net(node("TANH", f(4), out=f(4)))]
    return package(folder, nets, CHAIN | changes)
