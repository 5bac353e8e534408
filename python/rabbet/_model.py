"""Loading models, and what is Python's own about running them."""

from __future__ import annotations

import json
import operator
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from rabbet import _core
from rabbet._core import Error
from rabbet._operator import Operator
from rabbet._tensors import TensorInfo, tensor_infos


# These three are methods of both classes. Being Python's own, they can be pickled with their model.
def run(
    self: Model | Context, inputs: Mapping[str, Any], out: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Runs the model, and gives its outputs by name, in the file's order.

    `inputs` holds NumPy arrays or DLPack tensors of any layout; dense ones are read where they lie.
    Strings are arrays of `str` objects, a sequence is a list, a map a dict, an empty optional None.
    The outputs named in `out` are written into the arrays given there. The others are new arrays.
    Other Python threads go on during the run.
    """
    return self._run_until(inputs, out, None)


async def run_async(
    self: Model | Context, inputs: Mapping[str, Any], out: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """As `run`, on a thread of the event loop's executor. Cancelling the task ends the run."""
    import asyncio

    from rabbet._interrupts import awaited

    with awaited(asyncio.get_running_loop()) as stop:
        return await asyncio.to_thread(self._run_until, inputs, out, stop)


def prepare(self: Model | Context, shapes: Mapping[str, Any] | None = None) -> None:
    """Does the work of the first run on such inputs ahead, so that it costs what a later one does.

    `shapes` holds the shapes of inputs and the extents of named axes, such as {"batch": 1}. Give an
    array in place of a shape where the plan depends on an input's values. The model runs once, on
    made-up inputs; its state and its random numbers stay as they are.
    """
    self._prepare(*arrays_and_shapes(self, shapes))


class Context(_core.Context):
    """Memory and state of its own for running a model. `Model.context` makes one."""

    run = run
    run_async = run_async
    prepare = prepare


class Model(_core.Model):
    """A model that `load` gave. Many threads may use it at once.

    A pickle holds its path (or its bytes) and its options, but not its state.
    """

    _reload: Callable[[], Model]

    run = run
    run_async = run_async
    prepare = prepare

    @cached_property
    def inputs(self) -> list[TensorInfo]:
        """The inputs that a run must be given, in the file's order."""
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
    def metadata(self) -> dict[str, str]:
        """The file's text properties."""
        return self._metadata()

    @property
    def signatures(self) -> list[str]:
        """The keys of a TFLite file's entry points, this model's first."""
        return [key for key, _, _ in self._signatures()]

    def signature(self, key: str) -> Model:
        """The same model entered by another signature. The two share the state that `run` keeps."""
        model = Model(self, key)
        model._reload = partial(self._reload, signature=key)  # type: ignore[call-arg]
        return model

    def context(self) -> Context:
        """A new context, with its own arena and state."""
        return Context(self)

    def plan(self, shapes: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The steps and the memory of a run on inputs of these shapes.

        `shapes` is as for `prepare`.
        """
        return read_report(self._plan(*arrays_and_shapes(self, shapes)))

    def profile(self, shapes: Mapping[str, Any] | None = None, runs: int = 10) -> dict[str, Any]:
        """Each step's mean time over that many runs, with its operations and bytes.

        `shapes` is as for `prepare`.
        """
        if not 0 < operator.index(runs) < 2**31:
            raise Error(f"runs must be a positive number, not {runs}")
        return read_report(self._profile(*arrays_and_shapes(self, shapes), int(runs)))

    def check(self, shapes: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Whether the backend agrees with `reference`, and the first node at which they part.

        `shapes` is as for `prepare`.
        """
        return read_report(self._check(*arrays_and_shapes(self, shapes)))

    def __reduce__(self) -> tuple[Callable[[], Model], tuple[()]]:
        return self._reload, ()


def load(
    path_or_bytes: str | os.PathLike[str] | bytes | bytearray | memoryview,
    backend: str = "cpu",
    threads: int | None = None,
    precision: str = "f32",
    memory_limit: int | str | None = None,
    *,
    copy_file: bool = False,
    seed: int | None = None,
    extra_outputs: Sequence[str] = (),
    signature: str = "",
    operators: Mapping[str, Operator] | None = None,
    timeout: float | None = None,
    pins: Mapping[str, str] | None = None,
    limits: Mapping[str, int] | None = None,
) -> Model:
    """Opens an ONNX, TFLite, circle, nnpackage or language model. The format is known by content.

    Args:
        path_or_bytes: The model's path, or its content.
        backend: "cpu", "opencl[:N]", "cuda[:N]", "reference", a list such as "opencl,cpu" in order
            of preference, or "auto".
        threads: By default, what the affinity mask and the cgroup quota allow.
        precision: "f16" lets a GPU round to float16, and "bf16" the CPU or a GPU to bfloat16.
        memory_limit: Bytes for all that the model holds (50331648 or "48MiB"), or "min"
            for the least arena plus scratch.
        copy_file: Reads the files at once, so that runs go on after those are overwritten.
        seed: For random operators.
        extra_outputs: Names of inner tensors to give after the model's own outputs.
        signature: The key of the TFLite signature to enter by.
        operators: Your own, by "domain.Type" for ONNX and by the custom name for TFLite.
        timeout: Seconds after which a run fails as cancelled. Planning for new shapes counts.
        pins: The one backend for a node, by the node's name or else its operator type.
        limits: Changes to what a model may ask for, such as {"nodes": 2_000_000}. The names are
            nesting, rank, nodes, tensor_bytes, folded_bytes and unpacked_bytes.

    Raises:
        Error: The file cannot be read or understood, or an option cannot be met.
    """
    path, content = _path_and_content(path_or_bytes)
    options: dict[str, Any] = {
        "backend": backend,
        "threads": threads,
        "precision": precision,
        "memory_limit": memory_limit,
        "copy_file": copy_file,
        "seed": seed,
        "extra_outputs": extra_outputs,
        "signature": signature,
        "operators": dict(operators or {}),
        "timeout": timeout,
        "pins": dict(pins or {}),
        "limits": dict(limits or {}),
    }
    model = Model(path, content, make_options(**options))
    model._reload = partial(load, content or os.fsdecode(os.path.abspath(path)), **options)
    return model


def inspect(
    path_or_bytes: str | os.PathLike[str] | bytes | bytearray | memoryview,
    *,
    signature: str = "",
    operators: Mapping[str, Operator] | None = None,
    limits: Mapping[str, int] | None = None,
) -> dict[str, Any]:
    """A model's format, inputs, outputs, metadata, signatures and operators.

    It also describes one whose operators keep it from loading. The arguments are `load`'s.
    """
    options = make_options(
        backend="cpu",
        threads=None,
        precision="f32",
        memory_limit=None,
        copy_file=False,
        timeout=None,
        pins={},
        limits=dict(limits or {}),
        signature=signature,
        operators=dict(operators or {}),
    )
    return read_report(_core.inspect(*_path_and_content(path_or_bytes), options))


def make_options(
    *,
    backend: str,
    threads: int | None,
    precision: str,
    memory_limit: int | str | None,
    copy_file: bool,
    timeout: float | None,
    pins: dict[str, str],
    limits: dict[str, int],
    seed: int | None = None,
    extra_outputs: Sequence[str] = (),
    signature: str = "",
    operators: dict[str, Operator] | None = None,
) -> _core.Options:
    """The options of `load`, as the compiled half takes them."""
    if threads is not None and not 0 <= operator.index(threads) < 2**31:
        raise Error(f"threads must be a positive number or None, not {threads}")
    return _core.Options(
        backend=backend,
        threads=int(threads or 0),
        precision=str(precision),
        memory_limit=_limit(memory_limit),
        copy_file=copy_file,
        seed=seed,
        extra_outputs=extra_outputs,
        signature=signature,
        operators=operators or {},
        timeout=None if timeout is None else float(timeout),
        pins=pins,
        limits={
            name: max(0, min(operator.index(value), _core.NO_LIMIT))
            for name, value in limits.items()
        },
    )


def devices() -> list[dict[str, str]]:
    """The `backend` and `name` of each device that can be used."""
    found: list[dict[str, str]] = json.loads(_core.devices())
    return found


def read_report(text: str) -> dict[str, Any]:
    report: dict[str, Any] = json.loads(text)
    return report


def _path_and_content(
    source: str | os.PathLike[str] | bytes | bytearray | memoryview,
) -> tuple[bytes, bytes]:
    if isinstance(source, bytes | bytearray | memoryview):
        return b"", bytes(source)
    return os.fsencode(source) or b"./", b""


def arrays_and_shapes(
    owner: Model | Context | _core.Trainer, given: Mapping[str, Any] | None
) -> tuple[dict[str, Any], dict[str, list[int]]]:
    arrays, shapes = {}, {}
    for name, x in (given or {}).items():
        if not isinstance(name, str):
            raise Error(f"expected the name of an input or an axis, found {name!r}")
        # An axis may be given as one of NumPy's integers.
        is_input = owner._has_input(name)
        is_array = hasattr(x, "dtype") and (is_input or getattr(x, "shape", None) != ())
        if is_array or (is_input and _is_container(x)):
            arrays[name] = x
        else:
            shapes[name] = _shape(name, x)
    return arrays, shapes


def _is_container(x: Any) -> bool:
    """A dict, or a list of arrays or of dicts, and so no shape."""
    first = x[0] if isinstance(x, list) and x else x
    return isinstance(first, Mapping) or getattr(first, "ndim", 0) > 0


def _shape(name: str, shape: Any) -> list[int]:
    is_number = hasattr(shape, "__index__")
    try:
        extents = [operator.index(extent) for extent in ([shape] if is_number else shape)]
    except TypeError:
        raise Error(f"the shape of '{name}' must be whole numbers, not {shape!r}") from None
    if any(abs(extent) >= 2**63 for extent in extents):
        raise Error(f"the shape of '{name}' is too large: {shape!r}")
    return extents


def _limit(limit: int | str | None) -> int:
    if limit is None:
        return _core.NO_LIMIT
    if limit == "min":
        return _core.LEAST_MEMORY
    size = re.fullmatch(r"(\d+(?:\.\d+)?) *(?:([KMGT])(i?))?B?", str(limit), re.IGNORECASE)
    if not size:
        raise Error(f"memory_limit must be bytes, a size such as '48MiB', or 'min', not {limit!r}")
    unit = (1024 if size[3] else 1000) ** " KMGT".index((size[2] or " ").upper())
    return min(int(float(size[1]) * unit), _core.NO_LIMIT)
