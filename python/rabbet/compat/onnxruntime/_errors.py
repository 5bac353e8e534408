"""ONNX Runtime's exceptions. Each is a rabbet.Error too."""

from rabbet import Error


class Fail(Error): ...


class InvalidArgument(Error): ...


class NoSuchFile(Error): ...


class NoModel(Error): ...


class EngineError(Error): ...


class RuntimeException(Error): ...


class InvalidProtobuf(Error): ...


class ModelLoaded(Error): ...


class NotImplemented(Error): ...


class InvalidGraph(Error): ...


class EPFail(Error): ...


def translated(error: Error, loading: bool) -> Error:
    types = {
        "argument": InvalidArgument,
        "device": EPFail,
        "file": NoSuchFile,
        "model": InvalidProtobuf if loading else Fail,
        "unsupported": NotImplemented,
    }
    result = types.get(error.kind, Fail)(*error.args)
    result.kind = error.kind
    return result


def refusal(what: str) -> Error:
    error = NotImplemented(f"rabbet cannot give ONNX Runtime's answer with {what}")
    error.kind = "unsupported"
    return error
