"""Writes a PyTorch module as an ONNX file, and keeps the file only if it gives the same answer."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import onnxruntime
import torch

# "unfolded" is "script" with every weight kept as the module has it, under its own name.
Exporter = Literal["dynamo", "script", "unfolded"]
FreeAxes = Mapping[str, Mapping[int, str]]


def calibrate(module: torch.nn.Module, *batch: object) -> None:
    """Gives batch norms random scales and shifts, and their statistics from one batch.

    Without this, a randomly initialised network's activations vanish and it ignores its input.
    """
    module.eval()
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            torch.nn.init.uniform_(layer.weight, 0.5, 1.5)
            torch.nn.init.normal_(layer.bias, 0.0, 0.2)
            layer.momentum = 1.0
            layer.train()
    with torch.no_grad():
        module(*batch)
    module.eval()


def export(
    module: torch.nn.Module,
    inputs: Mapping[str, torch.Tensor],
    outputs: Sequence[str],
    path: Path,
    exporter: Exporter = "dynamo",
    free: FreeAxes | None = None,
) -> None:
    """`free` names, for some of the inputs, the axes whose extent is left open."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_suffix(".draft")
    options: dict[str, object] = {"dynamo": exporter == "dynamo"}
    if exporter != "dynamo":
        options |= {"dynamic_axes": free, "opset_version": 17}
        options["do_constant_folding"] = exporter == "script"
    else:
        options |= {"external_data": False, "verbose": False}
        if free:
            shapes = torch.export.ShapesCollection()
            for name, axes in free.items():
                shapes[inputs[name]] = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
            options["dynamic_shapes"] = shapes.dynamic_shapes(module, tuple(inputs.values()))
    with torch.no_grad():
        torch.onnx.export(
            module.eval(),
            tuple(inputs.values()),
            str(draft),
            input_names=list(inputs),
            output_names=list(outputs),
            **options,
        )
    _check(module, inputs, draft)
    draft.replace(path)


def _check(module: torch.nn.Module, inputs: Mapping[str, torch.Tensor], path: Path) -> None:
    with torch.no_grad():
        expected = module(*inputs.values())
    session = onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    found = session.run(None, {name: value.numpy() for name, value in inputs.items()})
    for got, want in zip(
        found, expected if isinstance(expected, tuple) else [expected], strict=True
    ):
        scale = want.abs().max().item()
        if scale == 0:
            raise ValueError(f"{path.stem}: an output is all zeros, so it shows nothing")
        np.testing.assert_allclose(got, want.numpy(), rtol=0, atol=1e-4 * scale, err_msg=path.stem)
