"""Fine-tuning a model file."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypeVar

from rabbet import _core
from rabbet._arguments import UINT64, real, whole
from rabbet._core import DeviceTensor, Error
from rabbet._hub import local_path
from rabbet._model import arrays_and_shapes, make_options, read_report
from rabbet._operator import Operator
from rabbet._tensors import TensorInfo, from_numbers, tensor_infos

if TYPE_CHECKING:
    from numpy.typing import NDArray

_Number = TypeVar("_Number")


class Evaluation(NamedTuple):
    """How a model does on one batch."""

    loss: float
    labels: int
    """For "cross_entropy": how many labels are not skipped."""
    correct: int
    """How many of those have the largest logit."""


class Trainer(_core.Trainer):
    """A model whose weights change. The file itself stays as it is.

    Calls from several threads take turns, and other Python threads go on during them. One that
    fails has changed nothing. A step that is interrupted has either changed nothing or finished,
    and `steps` tells which.

    The arguments that are not listed here are those of `load`.

    Args:
        model: An ONNX, TFLite or circle file. Or a language model: a file, a folder or a name on
            the hub, as for `load_language_model`.
        train: Shell patterns over the names of weights or, with `lora`, of the matrices that get
            an adapter.
        loss: "cross_entropy" or "mse", on the first output.
        optimizer: "adamw" or "sgd".
        momentum: For "sgd" alone.
        lora: The rank of the adapters, which are trained in place of their matrices.
        memory_limit: It also covers the trained weights and the optimizer's state. To keep to it,
            activations are computed again instead of kept.
        lora_alpha: An adapter is scaled by this over its rank. By default, by 1.
        clip: The gradients are scaled down so that their norm, over all weights, is at most this.
        accumulate: So many steps make one update, from the mean of their gradients.
        classes: Gives the model a new last layer for so many classes, which is always trained.
        seed: For the first values of adapters and of a new last layer.

    Raises:
        Error: The model cannot be read, a pattern matches nothing, or an option cannot be met.
    """

    def __init__(
        self,
        model: str | os.PathLike[str],
        train: str | Iterable[str] = ("*",),
        loss: str = "cross_entropy",
        optimizer: str = "adamw",
        learning_rate: float = 1e-3,
        momentum: float = 0.0,
        weight_decay: float = 0.0,
        lora: int | None = None,
        backend: str = "cpu",
        threads: int | None = None,
        memory_limit: int | str | None = None,
        *,
        lora_alpha: float | None = None,
        clip: float | None = None,
        accumulate: int = 1,
        classes: int | None = None,
        seed: int | None = None,
        copy_file: bool = False,
        signature: str = "",
        operators: Mapping[str, Operator] | None = None,
        timeout: float | None = None,
        pins: Mapping[str, str] | None = None,
        limits: Mapping[str, int] | None = None,
    ) -> None:
        for name, text in ("loss", loss), ("optimizer", optimizer), ("backend", backend):
            if not isinstance(text, str):
                raise Error(f"{name} must be a str, not {text!r}")
        _path("model", model)
        settings: dict[str, Any] = {
            "train": _patterns(train),
            "loss": loss,
            "optimizer": optimizer,
            "learning_rate": real("learning_rate", learning_rate),
            "momentum": real("momentum", momentum),
            "weight_decay": real("weight_decay", weight_decay),
            "lora": _optional(whole, "lora", lora),
            "lora_alpha": _optional(real, "lora_alpha", lora_alpha),
            "clip": _optional(real, "clip", clip),
            "accumulate": whole("accumulate", accumulate),
            "classes": _optional(whole, "classes", classes),
        }
        options = make_options(
            backend=backend,
            threads=_optional(whole, "threads", threads),
            precision="f32",
            memory_limit=memory_limit,
            copy_file=bool(copy_file),
            timeout=_optional(real, "timeout", timeout),
            pins=dict(pins or {}),
            limits=dict(limits or {}),
            seed=None if seed is None else whole("seed", seed, UINT64),
            signature=signature,
            operators=dict(operators or {}),
        )
        super().__init__(os.fsencode(local_path(model)), options, **settings)
        self._takes_labels = loss == "cross_entropy"

    @cached_property
    def inputs(self) -> list[TensorInfo]:
        """As `Model.inputs`. A first axis may also be a multiple of what the file fixes."""
        return tensor_infos(self._inputs())

    @cached_property
    def optional_inputs(self) -> list[TensorInfo]:
        """The inputs that the file has a value for."""
        return tensor_infos(self._optional_inputs())

    @cached_property
    def outputs(self) -> list[TensorInfo]:
        """The outputs, in the file's order."""
        return tensor_infos(self._outputs())

    @cached_property
    def weights(self) -> list[TensorInfo]:
        """The weights that are trained, in the file's order and layout."""
        return tensor_infos(self._weights())

    @property
    def steps(self) -> int:
        """How many steps have been taken, with those of a checkpoint that was restored."""
        return self._steps()

    @property
    def learning_rate(self) -> float:
        """That of the steps from now on. Set it between steps to follow a schedule."""
        return self._learning_rate()

    @learning_rate.setter
    def learning_rate(self, rate: float) -> None:
        self._set_learning_rate(real("learning_rate", rate))

    def step(self, inputs: Mapping[str, Any], target: Any) -> float:
        """Makes one update, and gives the mean loss before it.

        `inputs` is as for `Model.run`. For "mse", `target` has the first output's shape. For
        "cross_entropy" it holds an integer label for each row of logits, and -100 is skipped.
        """
        return self._step(inputs, self._target(target))

    def gradients(self, inputs: Mapping[str, Any], target: Any) -> dict[str, NDArray[Any]]:
        """The loss's gradients, by the weights' names and in their layout. Nothing is updated."""
        return self._gradients(inputs, self._target(target))

    def evaluate(self, inputs: Mapping[str, Any], target: Any) -> Evaluation:
        """The mean loss, and how many labels are right. Nothing is updated."""
        return Evaluation(*self._evaluate(inputs, self._target(target)))

    def run(self, inputs: Mapping[str, Any]) -> dict[str, Any]:
        """As `Model.run`, with the weights as they are now."""
        return self._run(inputs)

    def plan(self, shapes: Mapping[str, Any] | None = None, target: Any = None) -> dict[str, Any]:
        """As `Model.plan`, for one step. `shapes` holds inputs, their shapes, or named axes.

        Without `target`, the model runs once to learn the shape of one.
        """
        return read_report(self._plan(*self._batch(shapes, target)))

    def picture(self, shapes: Mapping[str, Any] | None = None, target: Any = None) -> str:
        """An HTML page that draws the memory of `plan`."""
        return self._picture(*self._batch(shapes, target))

    def profile(
        self, shapes: Mapping[str, Any] | None = None, target: Any = None, runs: int = 10
    ) -> dict[str, Any]:
        """As `Model.profile`, for the steps of `plan`."""
        runs = whole("runs", runs, range(1, 2**31))
        return read_report(self._profile(*self._batch(shapes, target), runs))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the model in its own format, whole or not at all.

        For a language model with `lora`, it writes the folder of a PEFT adapter.
        """
        self._save(_path("path", path))

    def checkpoint(self, path: str | os.PathLike[str]) -> None:
        """Writes the trained weights and the optimizer's state as one safetensors file."""
        self._checkpoint(_path("path", path))

    def restore(self, path: str | os.PathLike[str]) -> None:
        """Goes on from a checkpoint of the same weights and optimizer."""
        self._restore(_path("path", path))

    def __reduce__(self) -> NoReturn:
        raise TypeError("a Trainer cannot be pickled or copied: use checkpoint and restore")

    def _target(self, given: Any) -> NDArray[Any]:
        """As int64 for labels, and else as floats."""
        import numpy as np

        wide = self.outputs[0].dtype == np.float64
        dtype = np.dtype("int64" if self._takes_labels else "float64" if wide else "float32")
        try:
            array = given.numpy() if isinstance(given, DeviceTensor) else np.asarray(given)
            target = array if array.dtype == dtype else from_numbers(array, dtype)
        except (TypeError, ValueError, RuntimeError) as error:
            raise Error(f"the target cannot be used as an array: {error}") from None
        if target.dtype != dtype:
            wanted = "integer labels for cross_entropy" if self._takes_labels else "numbers"
            found = type(given).__name__ if target.dtype == object else target.dtype.name
            raise Error(f"the target must hold {wanted}, not {found}")
        return target

    def _batch(self, given: Mapping[str, Any] | None, target: Any) -> tuple[Any, NDArray[Any]]:
        """Inputs and a target for a report, with ones and zeros for what is not given."""
        import numpy as np

        if given is not None and not isinstance(given, Mapping):
            raise Error(f"expected a dict of inputs or shapes, found a {type(given).__name__}")
        inputs, shapes = arrays_and_shapes(self, given)
        axes = {axis for info in self.inputs for axis in info.shape or ()}
        for name, shape in shapes.items():
            if not self._has_input(name) and (name not in axes or len(shape) != 1):
                raise Error(f"the model has no input '{name}', and no axis of that name")
            if min(shape, default=0) < 0:
                raise Error(f"the shape of '{name}' cannot be negative: {shape}")
        for info in self.inputs if len(inputs) < len(self.inputs) else ():
            if info.name not in inputs:
                inputs[info.name] = np.ones(_made_up_shape(info, shapes), info.dtype)
        if target is None:
            output = self._run(inputs)[self.outputs[0].name]
            target = np.zeros(output.shape[:-1] if self._takes_labels else output.shape, int)
        return inputs, self._target(target)


def _made_up_shape(info: TensorInfo, shapes: Mapping[str, list[int]]) -> list[int]:
    if info.name in shapes:
        return shapes[info.name]
    stored = info.stored_shape or [1] * len(info.shape or ())
    return [
        axis if isinstance(axis, int) else shapes.get(axis or "", [extent])[0]
        for axis, extent in zip(info.shape or (), stored, strict=False)
    ]


def _optional(check: Callable[[str, Any], _Number], name: str, value: Any) -> _Number | None:
    return None if value is None else check(name, value)


def _patterns(train: Any) -> list[str]:
    patterns = (
        list(train) if isinstance(train, Iterable) and not isinstance(train, str) else [train]
    )
    if not all(isinstance(pattern, str) for pattern in patterns):
        raise Error(f"train must be a pattern or a list of patterns, not {train!r}")
    return patterns


def _path(name: str, path: Any) -> bytes:
    if not isinstance(path, str | os.PathLike):
        raise Error(f"{name} must be a path, not {type(path).__name__}")
    encoded = os.fsencode(path)
    if not encoded or b"\0" in encoded:
        raise Error(f"{name} is no path: {path!r}")
    return encoded
