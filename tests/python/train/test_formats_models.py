"""Published models and PyTorch's exports, trained as they are."""

import numpy as np
import pytest
import rabbet
from support.arrays import assert_same, random_array
from support.needs import need_package
from support.onnx_builder import ort_run
from support.tflite_builder import LiteRT
from support.training import first, weight_names

# With the shapes of the inputs that the file leaves open.
MODELS = {
    "mnist/mnist.onnx": {},
    "magika/magika_standard_v3_3.onnx": {},
    "dtln/model_1.onnx": {},
    "gtcrn/gtcrn.onnx": {},
    "silero-vad/silero_vad.onnx": {"input": (1, 576), "state": (2, 1, 128)},
    "fastestdet/FastestDet.onnx": {},
    "ultraface/version-RFB-320.onnx": {},
    "yunet/yunet_n_dynamic.onnx": {"input": (1, 3, 64, 64)},
    "mlperf-vww/vww_96_float.tflite": {},
    "tflm-lstm/trained_lstm.tflite": {},
    "mediapipe/face_detection_short_range.tflite": {},
    "mediapipe/face_landmark.tflite": {},
}


def feeds_of(trainer, shapes):
    feeds = {}
    for port in trainer.inputs:
        shape = shapes.get(port.name, [n if isinstance(n, int) else 1 for n in port.shape])
        levels = random_array(shape, np.uint8)
        feeds[port.name] = (levels / 255 if port.dtype.kind == "f" else levels).astype(port.dtype)
    return feeds | ({"sr": np.array(16000)} if "sr" in feeds else {})


def own_runtime(path, name, feeds):
    content = path.read_bytes()
    return (
        ort_run(content, feeds) if name.endswith("onnx") else LiteRT(content, "xnnpack").run(feeds)
    )


@pytest.mark.slow(share=0.1)
@pytest.mark.parametrize("name", MODELS)
def test_the_loss_of_a_published_model_falls(name, models, tmp_path):
    trainer = rabbet.Trainer(models / name, loss="mse", learning_rate=1e-5, threads=1)
    feeds = feeds_of(trainer, MODELS[name])
    before = first(trainer.run(feeds))
    assert_same(before, first(own_runtime(models / name, name, feeds)))
    target = random_array(before.shape)
    loss = trainer.step(feeds, target)
    assert trainer.evaluate(feeds, target).loss < loss
    trainer.save(tmp_path / "saved")
    assert_same(first(trainer.run(feeds)), first(own_runtime(tmp_path / "saved", name, feeds)))


@pytest.mark.slow(share=0.1)
@pytest.mark.parametrize("name", ["mnist/mnist.onnx", "mlperf-vww/vww_96_float.tflite"])
def test_a_published_model_takes_new_classes(name, models, tmp_path):
    trainer = rabbet.Trainer(models / name, train=[], classes=3, threads=1)
    feeds, label = feeds_of(trainer, {}), np.array([2])
    assert trainer.step(feeds, label) > trainer.step(feeds, label)
    trainer.save(tmp_path / "saved")
    assert_same(trainer.run(feeds), own_runtime(tmp_path / "saved", name, feeds))


@pytest.mark.all_only
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("dynamo", [False, True])
def test_a_star_matches_the_parameters_of_an_export(dynamo, tmp_path):
    need_package("torch")
    need_package("onnxscript")
    import torch
    from torch import nn

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.logit_scale = nn.Parameter(torch.tensor(1.5))
            self.pictures = nn.Sequential(
                nn.Conv2d(3, 4, 3, bias=False),
                nn.GroupNorm(2, 4),
                nn.PReLU(),
                nn.InstanceNorm2d(4),
                nn.ReLU6(),
                nn.Upsample(scale_factor=2),
                nn.BatchNorm2d(4),
                nn.LayerNorm(12, elementwise_affine=False),
                nn.GELU(),
                nn.Linear(12, 1),
            )

        def forward(self, x):
            return self.pictures(x) ** 2 * self.logit_scale / 3

    network = Network().eval()
    for tensor in network.state_dict().values():  # The exporters tie those that are equal.
        tensor.copy_(torch.rand(tensor.shape))
    torch.onnx.export(network, (torch.rand(2, 3, 8, 8),), tmp_path / "m.onnx", dynamo=dynamo)
    trainer = rabbet.Trainer(tmp_path / "m.onnx")
    sizes = sorted(int(np.prod(weight.shape)) for weight in trainer.weights)
    assert sizes == sorted(p.numel() for p in network.parameters()), weight_names(trainer)
