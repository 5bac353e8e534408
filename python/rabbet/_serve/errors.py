"""Failures in the form of OpenAI's API."""

import sys
import traceback
from typing import Any

from rabbet._core import Error


class ApiError(Exception):
    """What the client is told. `param` names the field that is at fault."""

    def __init__(
        self, message: str, param: str | None = None, *, status: int = 400, code: str | None = None
    ) -> None:
        super().__init__(f"{param}: {message}" if param else message)
        self.param, self.status, self.code = param, status, code

    def body(self) -> dict[str, Any]:
        kind = "invalid_request_error" if self.status < 500 else "server_error"
        kind = "rate_limit_error" if self.status == 429 else kind
        return {
            "error": {"message": str(self), "type": kind, "param": self.param, "code": self.code}
        }


def as_api_error(error: BaseException) -> ApiError:
    """What was not foreseen is the server's fault, and is logged."""
    if isinstance(error, ApiError):
        return error
    # Without its message, which may quote a prompt.
    frames = "".join(traceback.format_tb(error.__traceback__))
    name = (
        f"an error of the kind {error.kind}" if isinstance(error, Error) else type(error).__name__
    )
    print(f"rabbet: a request failed with {name}\n{frames}", end="", file=sys.stderr)
    return ApiError(f"the server failed: {error}", status=500)
