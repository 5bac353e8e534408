"""A predictor for Ray Data. It needs the `ray` extra.

dataset.map_batches(Predictor, fn_constructor_args=["model.onnx"], num_cpus=2, batch_size=32)
"""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import ray
from numpy.typing import NDArray

import rabbet


class Predictor:
    """Loads a model once in each actor, with a thread for each of the actor's CPUs.

    Args:
        model: A path that every node has, or the model's bytes.
        columns: The column for an input, where that is not the input's own name.
        keep: The columns to pass on beside the outputs; by default, all that are not inputs.
        **options: For `rabbet.load`.
    """

    def __init__(
        self,
        model: str | os.PathLike[str] | bytes,
        columns: Mapping[str, str] | None = None,
        keep: Sequence[str] | None = None,
        **options: Any,
    ) -> None:
        if "threads" not in options and ray.is_initialized():
            context = ray.get_runtime_context()
            if context.get_actor_id():
                options["threads"] = max(1, int(context.get_assigned_resources().get("CPU", 1)))
        self.model = rabbet.load(model, **options)
        self._columns = {info.name: info.name for info in self.model.inputs} | dict(columns or {})
        self._keep = keep

    def __call__(self, batch: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
        """Runs the model on a batch of rows, and gives a column for each output."""
        used = self._columns.values()
        keep = [name for name in batch if name not in used] if self._keep is None else self._keep
        if missing := [name for name in [*used, *keep] if name not in batch]:
            raise rabbet.Error(f"expected the columns {missing}, found {list(batch)}")
        self.model.reset()  # Which batches an actor has seen is a matter of chance.
        outputs = self.model.run(
            {name: _dense(batch, column) for name, column in self._columns.items()}
        )
        rows = len(next(iter(batch.values())))
        for name, output in outputs.items():
            if output.shape[:1] != (rows,):
                raise rabbet.Error(
                    f"expected {rows} rows in output '{name}', found the shape {output.shape}"
                )
        return {name: batch[name] for name in keep} | outputs


def _dense(batch: Mapping[str, NDArray[Any]], column: str) -> NDArray[Any]:
    """Ray gives a column of lists as an array of arrays."""
    values = batch[column]
    if values.dtype != object:
        return values
    if len(shapes := {np.shape(row) for row in values}) > 1:
        raise rabbet.Error(
            f"expected rows of one shape in column '{column}', found {sorted(shapes)}"
        )
    return np.stack(list(values))
