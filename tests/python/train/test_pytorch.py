"""Gradients and steps against PyTorch's, on exported networks and on seeded random ones."""

import random
import warnings

import numpy as np
import pytest
import rabbet
from support.arrays import TOLERANCE
from support.needs import need_package

pytestmark = pytest.mark.all_only


@pytest.fixture(scope="module")
def torch():
    need_package("torch")
    import torch

    torch.set_num_threads(1)
    return torch


def export(torch, module, x, path):
    """Batch norms and the names of parameters stay. No two are equal, or they would be merged."""
    with torch.no_grad():
        for name, tensor in module.eval().state_dict().items():
            if tensor.is_floating_point() and tensor.ndim == 1:
                tensor += torch.rand_like(tensor) * (0.5 if "running_var" in name else 0.1)
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module, (x,), path, input_names=["x"], dynamo=False, do_constant_folding=False
        )


def compare(torch, module, x, path, **options):
    export(torch, module, x, path)
    logits = module.double()(x.double() if x.is_floating_point() else x)
    labels = torch.randint(logits.shape[-1], logits.shape[:-1])
    loss = torch.nn.functional.cross_entropy(logits.flatten(0, -2), labels.flatten())
    loss.backward()
    expected = {n: p.grad.numpy() for n, p in module.named_parameters() if p.grad is not None}
    largest = max(np.abs(gradient).max() for gradient in expected.values())
    batch = {"x": x.numpy()}, labels.numpy()
    for limit in None, "min":
        trainer = rabbet.Trainer(path, list(expected), memory_limit=limit, **options)
        found = trainer.gradients(*batch)
        for name, gradient in expected.items():
            # A gradient that cancels out, as that of the keys' bias does, is rounding alone.
            bound = TOLERANCE["f32"] * max(np.abs(gradient).max(), largest / 100)
            np.testing.assert_allclose(found[name], gradient, rtol=0, atol=bound, err_msg=name)
        assert not any(step["plain"] for step in trainer.plan(*batch)["steps"])
        assert trainer.step(*batch) == pytest.approx(loss.item(), rel=1e-5)


def random_network(torch, rng):
    """Each layer reads some earlier maps, so there are branches, and some layers are used twice."""
    nn, functional = torch.nn, torch.nn.functional
    width = rng.choice([4, 6, 8, 16, 24, 40])
    functions = [
        *(functional.relu, functional.relu6, functional.gelu, functional.silu, functional.elu),
        *(functional.hardswish, functional.softplus, functional.leaky_relu, torch.tanh, torch.sin),
        lambda x: x.softmax(rng_axis),
        lambda x: x.flip(-1).cumsum(-2) / 4,
        lambda x: x - x.mean((2, 3), keepdim=True),
        lambda x: x * x.amax(1, keepdim=True).sigmoid(),
        lambda x: functional.max_pool2d(x, 3, 1, 1),
        lambda x: functional.avg_pool2d(x, 3, 1, 1, count_include_pad=False),
        lambda x: torch.cat([x[:, width // 2 :], x[:, : width // 2]], 1),
    ]
    rng_axis = rng.choice([1, 2, 3])

    class Attention(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.qkv = nn.LayerNorm(width), nn.Linear(width, 3 * width)

        def forward(self, x):
            qkv = self.qkv(self.norm(x.flatten(2).transpose(1, 2)))
            heads = qkv.unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
            y = functional.scaled_dot_product_attention(*heads.unbind(), is_causal=rng_axis == 1)
            return y.transpose(2, 3).reshape(x.shape)

    def conv(stride=1):
        size, groups = rng.choice([1, 1, 3, 3, 5]), rng.choice([1, 1, 2, width])
        dilation = rng.choice([1, 1, 2])
        padding = size // 2 * dilation
        return nn.Conv2d(width, width, size, stride, padding, dilation, groups, rng.random() < 0.7)

    layers = [
        conv,
        lambda: nn.Sequential(conv(), nn.BatchNorm2d(width), nn.ReLU()),
        lambda: nn.Sequential(conv(2), nn.ConvTranspose2d(width, width, 3, 2, 1, 1)),
        lambda: nn.Sequential(conv(2), nn.Upsample(scale_factor=2, mode="bilinear")),
        lambda: nn.GroupNorm(2, width),
        lambda: nn.PReLU(width),
        Attention,
    ]

    class Network(nn.Module):
        def __init__(self):
            super().__init__()
            self.stem, self.head = nn.Conv2d(3, width, 3, padding=1), nn.Linear(width, 7)
            self.layers = nn.ModuleList(rng.choice(layers)() for _ in range(rng.randint(2, 6)))
            order = [*self.layers, *rng.sample(list(self.layers), 1)]
            joins = [torch.add, torch.sub, lambda a, b: a * b.sigmoid(), lambda a, b: a]
            self.plan = [
                (layer, rng.choice(functions), rng.choice(joins), rng.randint(0, i))
                for i, layer in enumerate(order)
            ]

        def forward(self, x):
            maps = [self.stem(x)]
            for layer, function, join, other in self.plan:
                maps.append(join(function(layer(maps[-1])), maps[other]))
            return self.head(maps[-1].mean((2, 3)))

    return Network()


@pytest.mark.parametrize("seed", range(60))
def test_random_networks(seed, torch, tmp_path):
    rng = random.Random(seed)
    torch.manual_seed(seed)
    x = torch.randn(rng.choice([1, 2, 3, 8]), 3, 2 * rng.randint(2, 9), 2 * rng.randint(2, 9))
    compare(torch, random_network(torch, rng), x, tmp_path / "model.onnx")


@pytest.mark.parametrize(
    "name",
    [
        "resnet18",
        "mobilenet_v2",
        "mobilenet_v3_small",
        "efficientnet_b0",
        "shufflenet_v2_x0_5",
        "squeezenet1_1",
    ],
)
def test_vision_networks(name, torch, tmp_path):
    import torchvision

    torch.manual_seed(0)
    module = torchvision.models.get_model(name, num_classes=10)
    compare(torch, module, torch.randn(2, 3, 32, 32), tmp_path / "model.onnx")


@pytest.mark.parametrize("name", ["bert", "gpt2", "vit", "convnext", "lstm", "gru", "encoder"])
def test_sequence_networks(name, torch, tmp_path):
    import transformers as hf

    nn = torch.nn
    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}
    text, picture = torch.randint(1, 50, (4, 9)), torch.randn(4, 3, 32, 32)
    body, x = {
        "bert": lambda: (hf.BertForMaskedLM(hf.BertConfig(vocab_size=50, **sizes)), text),
        "gpt2": lambda: (
            hf.GPT2LMHeadModel(hf.GPT2Config(vocab_size=50, use_cache=False, **sizes)),
            text,
        ),
        "vit": lambda: (
            hf.ViTForImageClassification(hf.ViTConfig(image_size=32, **sizes)),
            picture,
        ),
        "convnext": lambda: (
            hf.ConvNextForImageClassification(
                hf.ConvNextConfig(hidden_sizes=[8, 16, 24, 32], depths=[1] * 4)
            ),
            picture,
        ),
        "lstm": lambda: (nn.LSTM(32, 12, 2, batch_first=True, bidirectional=True), picture[:, 0]),
        "gru": lambda: (nn.GRU(32, 12, batch_first=True), picture[:, 0]),
        "encoder": lambda: (nn.TransformerEncoderLayer(32, 4, 64, batch_first=True), picture[:, 0]),
    }[name]()

    class First(nn.Module):
        def __init__(self):
            super().__init__()
            self.body = body

        def forward(self, x):
            y = self.body(x, attention_mask=x > 1) if name in ("bert", "gpt2") else self.body(x)
            return y if torch.is_tensor(y) else y[0]

    compare(torch, First(), x, tmp_path / "model.onnx")


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_steps(optimizer, torch, tmp_path):
    nn = torch.nn
    torch.manual_seed(0)
    module = nn.Sequential(nn.Conv1d(3, 8, 3), nn.BatchNorm1d(8), nn.GELU(), nn.Linear(6, 2))
    export(torch, module, torch.randn(4, 3, 8), tmp_path / "model.onnx")
    options = {"weight_decay": 0.1} | ({"momentum": 0.8} if optimizer == "sgd" else {})
    kind = torch.optim.SGD if optimizer == "sgd" else torch.optim.AdamW
    peer = kind(module.parameters(), lr=0.02, **options)
    trainer = rabbet.Trainer(
        tmp_path / "model.onnx", ["*"], "mse", optimizer, 0.02, clip=0.3, accumulate=2, **options
    )
    for step in range(20):
        x, target = torch.randn(4, 3, 8), torch.randn(4, 8, 2)
        loss = nn.functional.mse_loss(module(x), target)
        assert trainer.step({"x": x.numpy()}, target.numpy()) == pytest.approx(
            loss.item(), rel=1e-5
        )
        (loss / 2).backward()
        if step % 2:
            nn.utils.clip_grad_norm_(module.parameters(), 0.3)
            peer.step()
            peer.zero_grad()
