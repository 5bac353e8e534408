from __future__ import annotations

import os
import threading
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import rabbet
from rabbet.compat.onnxruntime import _feeds, _model_files, _providers
from rabbet.compat.onnxruntime._binding import IOBinding
from rabbet.compat.onnxruntime._devices import cuda_devices, synchronize
from rabbet.compat.onnxruntime._errors import Fail, InvalidArgument, translated
from rabbet.compat.onnxruntime._options import RunOptions, SessionOptions
from rabbet.compat.onnxruntime._providers import CPU, CUDA
from rabbet.compat.onnxruntime._types import declared_text
from rabbet.compat.onnxruntime._values import OrtValue

Names = Sequence[str] | None

_NO_VERSION = 2**63 - 1

_seed: int | None = None


def set_seed(seed: int) -> None:
    """Seeds the random operators of the sessions that are made from now on."""
    global _seed
    _seed = seed % 2**64


@dataclass(frozen=True)
class NodeArg:
    name: str
    type: str
    shape: list[Any]


@dataclass
class ModelMetadata:
    custom_metadata_map: dict[str, str]
    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int


class InferenceSession:
    """ONNX Runtime's session, over a rabbet.Model."""

    def __init__(
        self,
        path_or_bytes: str | bytes | os.PathLike[str],
        sess_options: SessionOptions | None = None,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
        *,
        enable_fallback: bool = True,
        **ignored: Any,
    ) -> None:
        self._source = source = (
            path_or_bytes if isinstance(path_or_bytes, bytes) else os.fspath(path_or_bytes)
        )
        # Programs read these two, private as they are.
        self._model_bytes = source if isinstance(source, bytes) else None
        self._model_path = source if isinstance(source, str) else None
        self._sess_options = sess_options or SessionOptions()
        try:
            requests = _providers.requested(providers, provider_options)
        except ValueError as error:
            if not int(enable_fallback):
                raise
            warnings.warn(f"Falling back to {CPU}: {error}", stacklevel=2)
            requests = [(CPU, {})]
        self._load(requests)
        if self._sess_options.optimized_model_filepath:
            _model_files.save_copy(source, self._sess_options)

    def set_providers(
        self,
        providers: Sequence[Any] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        self._load(_providers.requested(providers, provider_options))

    def _load(self, requests: _providers.Requests) -> None:
        options = self._sess_options
        chosen, stream = _providers.choose(requests), _providers.user_stream(requests)
        with _model_files.loadable(self._source, options) as source:
            try:
                self._rabbet = rabbet.load(
                    source,
                    _providers.backend_for(chosen),
                    threads=max(options.intra_op_num_threads, 0),
                    copy_file=True,  # ONNX Runtime's users are free to overwrite the file.
                    seed=_seed,
                )
            except rabbet.Error as error:
                raise translated(error, loading=True) from None
        self._provider_options, self._providers = chosen, list(chosen)
        self._stream = stream
        self._devices = {_providers.device_of(chosen[CUDA])} if CUDA in chosen else set()
        self._outputs = {info.name: info for info in self._rabbet.outputs}
        inputs = self._rabbet.inputs + self._rabbet.optional_inputs
        self._string_inputs = [info for info in inputs if info.dtype == object]

    def run(
        self,
        output_names: Names,
        input_feed: Mapping[str, Any],
        run_options: RunOptions | None = None,
    ) -> list[Any]:
        """The outputs of those names, or all of them for None."""
        return self._run_into(None, output_names, input_feed, run_options)

    def run_with_ort_values(
        self,
        output_names: Names,
        input_dict_ort_values: Mapping[str, OrtValue],
        run_options: RunOptions | None = None,
    ) -> list[OrtValue]:
        names = output_names or list(self._outputs)
        results = self.run(names, input_dict_ort_values, run_options)
        return [OrtValue(x, self._outputs[name]) for name, x in zip(names, results, strict=True)]

    def run_async(
        self,
        output_names: Names,
        input_feed: Mapping[str, Any],
        callback: Callable[[list[Any], Any, str], None],
        user_data: Any,
        run_options: RunOptions | None = None,
    ) -> None:
        """Calls `callback(outputs, user_data, error)` on another thread; `error` may be ""."""
        self._require_inputs(feeds := dict(input_feed))

        def work() -> None:
            try:
                outputs, problem = self.run(output_names, feeds, run_options), ""
            except Exception as error:
                outputs, problem = [], str(error)
            callback(outputs, user_data, problem)

        threading.Thread(target=work).start()

    def io_binding(self) -> IOBinding:
        return IOBinding(self)

    def run_with_iobinding(
        self, iobinding: IOBinding, run_options: RunOptions | None = None
    ) -> None:
        if not iobinding._targets:
            raise InvalidArgument("expected at least one bound output, found none")
        names = list(iobinding._targets)
        try:
            iobinding._run(lambda out: self._run_into(out, names, iobinding._inputs, run_options))
        except ValueError as missing:  # Only `run` raises this kind for a missing input.
            raise InvalidArgument(*missing.args) from None

    def _run_into(
        self,
        out: dict[str, Any] | None,
        names: Names,
        feeds: Mapping[str, Any],
        options: RunOptions | None,
    ) -> list[Any]:
        if options and options.terminate:
            raise Fail("the run was ended, since RunOptions.terminate is set")
        feeds = _feeds.converted(feeds, self._string_inputs)
        # Left to the CPU, a session may still be given tensors on the device.
        if self._stream and (self._devices or cuda_devices(feeds, out or {})):
            synchronize(*self._stream)
        try:
            outputs = self._rabbet._run_until(feeds, out, options._stop if options else None)
        except rabbet.Error as error:
            self._require_inputs(feeds)
            raise translated(error, loading=False) from None
        try:
            return [outputs[name] for name in names or self._outputs]
        except KeyError as name:
            raise InvalidArgument(
                f"Invalid output name: {name}; the model has {list(self._outputs)}"
            ) from None

    def _require_inputs(self, feeds: Mapping[str, Any]) -> None:
        required = (info.name for info in self._rabbet.inputs if not info.optional)
        if missing := [name for name in required if name not in feeds]:
            raise ValueError(
                f"Required inputs ({missing}) are missing from input feed ({list(feeds)})."
            ) from None

    def _describe(self, infos: list[rabbet.TensorInfo]) -> list[NodeArg]:
        return [NodeArg(info.name, declared_text(info), self._shape(info)) for info in infos]

    def _shape(self, info: rabbet.TensorInfo) -> list[Any]:
        """ONNX Runtime does not give the shape of a sequence's or a map's elements."""
        shape = info.shape if info.kind == "array" else None
        return [self._sess_options._extents.get(x, x) for x in shape or ()]

    def get_inputs(self) -> list[NodeArg]:
        return self._describe(self._rabbet.inputs)

    def get_outputs(self) -> list[NodeArg]:
        return self._describe(self._rabbet.outputs)

    # Programs read these too.
    _inputs_meta, _outputs_meta = property(get_inputs), property(get_outputs)

    def get_overridable_initializers(self) -> list[NodeArg]:
        return self._describe(self._rabbet.optional_inputs)

    def get_modelmeta(self) -> ModelMetadata:
        custom = dict(self._rabbet.metadata)
        keys = "producer_name", "graph_name", "graph_doc_string", "domain", "doc_string"
        producer, graph, graph_text, domain, text = (custom.pop(f"onnx.{key}", "") for key in keys)
        version = int(custom.pop("onnx.model_version", _NO_VERSION))
        return ModelMetadata(custom, producer, graph, graph_text, domain, text, version)

    def get_providers(self) -> list[str]:
        return list(self._providers)

    def get_provider_options(self) -> dict[str, dict[str, Any]]:
        return self._provider_options

    def get_session_options(self) -> SessionOptions:
        return self._sess_options

    def end_profiling(self) -> str:
        """No profile is written, so its path is empty. `rabbet bench --trace` makes one."""
        return ""

    def disable_fallback(self) -> None:
        """Has no effect: a session never changes its providers by itself."""

    enable_fallback = disable_fallback
