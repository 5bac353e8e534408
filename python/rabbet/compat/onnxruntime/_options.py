"""Options. Most of them steer parts of ONNX Runtime that rabbet does not have."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn

from numpy.typing import NDArray

from rabbet import _core
from rabbet.compat.onnxruntime._errors import refusal
from rabbet.compat.onnxruntime._values import OrtValue


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True, eq=False)
class _Options:
    logid: str = ""
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    _entries: dict[str, str] = field(default_factory=dict)

    def _entry(self, key: str) -> str:
        if key not in self._entries:
            raise RuntimeError(f"{type(self).__name__} has no configuration entry '{key}'")
        return self._entries[key]


@dataclass(slots=True, eq=False)
class SessionOptions(_Options):
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    inter_op_num_threads: int = 0
    intra_op_num_threads: int = 0
    optimized_model_filepath: str = ""
    profile_file_prefix: str = "onnxruntime_profile_"
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _extents: dict[Any, int] = field(default_factory=dict)
    _arrays: dict[str, NDArray[Any]] = field(default_factory=dict)

    def add_session_config_entry(self, key: str, value: str) -> None:
        if (key, value) == ("optimization.enable_gelu_approximation", "1"):
            raise refusal(key)
        self._entries[key] = value

    def get_session_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_free_dimension_override_by_name(self, name: str, extent: int) -> None:
        self._extents[name] = extent

    def add_free_dimension_override_by_denotation(self, denotation: str, extent: int) -> None:
        """Has no effect: each run is planned for the extents that it is given."""

    def add_initializer(self, name: str, value: Any) -> NoReturn:
        raise refusal("add_initializer; put the values in the model")

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        self._arrays.update(zip(names, (value.numpy() for value in values), strict=True))

    def add_external_initializers_from_files_in_memory(self, *arguments: Any) -> NoReturn:
        raise refusal("external data files in memory; load the model by its path")

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise refusal("register_custom_ops_library; see rabbet.Operator")


@dataclass(slots=True, eq=False)
class RunOptions(_Options):
    only_execute_path_to_fetches: bool = False
    _stop: _core.Flag = field(default_factory=lambda: _core.Flag(False))

    @property
    def terminate(self) -> bool:
        """While true, runs with these options fail, those in progress too."""
        return self._stop.value

    @terminate.setter
    def terminate(self, value: bool) -> None:
        self._stop.value = bool(value)

    def add_run_config_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def get_run_config_entry(self, key: str) -> str:
        return self._entry(key)

    def add_active_adapter(self, adapter: Any) -> NoReturn:
        raise refusal("a LoRA adapter")
