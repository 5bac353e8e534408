"""Stand-ins for the models that the benchmark exports from PyTorch, for tests without PyTorch.

The zoo's networks have their full size. The other models have their kind's layers, but few of them.
"""

from support.networks.decoder import decoder
from support.networks.detector import detector
from support.networks.encoders import convnext, vit, whisper_encoder
from support.networks.network import OPSETS, Network
from support.networks.zoo import ZOO

KINDS = {
    "vit": vit,
    "convnext": convnext,
    "detector": detector,
    "whisper_encoder": whisper_encoder,
    "distilgpt2": decoder,
}
# By the benchmark's name: the function that writes the model, and the exporter that it imitates.
STAND_INS = {name: (write, "dynamo") for name, write in ZOO.items()} | {
    f"{kind}_{exporter}": (write, exporter) for kind, write in KINDS.items() for exporter in OPSETS
}


def build(name, seed=0):
    """The bytes of an ONNX file."""
    write, exporter = STAND_INS[name]
    return write(Network(exporter, seed))
