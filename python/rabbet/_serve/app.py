"""The routes, and the life of a request: its body, its place in the queue, and its end."""

import asyncio
import time
from collections.abc import Coroutine
from typing import Any

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from rabbet._serve import limits
from rabbet._serve.errors import ApiError, as_api_error
from rabbet._serve.reply import Reply, to_json
from rabbet._serve.service import PATHS, Service


def make_app(service: Service, name: str, most_requests: int) -> Starlette:
    model = {"id": name, "object": "model", "created": int(time.time()), "owned_by": "rabbet"}
    work = _Work(service, name, most_requests)
    routes = [
        _constant("/health", {"status": "ok"}),
        _constant("/v1/models", {"object": "list", "data": [model]}),
        _constant("/v1/models/{name:path}", model),  # Every name means this model.
        *(Route(path, work, methods=["POST"]) for path in PATHS),
    ]
    app = Starlette(routes=routes, exception_handlers={HTTPException: _no_route})
    app.router.redirect_slashes = False
    return app


def _constant(path: str, value: dict[str, Any]) -> Route:
    return Route(path, Response(to_json(value), media_type="application/json"), methods=["GET"])


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = (
        f"there is no {request.method} {request.scope['path'][:64]}; the endpoints are "
        f"GET /health and /v1/models, and POST {', '.join(PATHS)}"
    )
    body = ApiError(message, code="unknown_url").body()
    return JSONResponse(body, error.status_code, error.headers)


class _Work:
    """The endpoints that use the model."""

    def __init__(self, service: Service, name: str, most_requests: int) -> None:
        self._service, self._name = service, name
        self._free_requests = most_requests
        self._free_bytes = limits.ALL_BODY_BYTES

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        reply = Reply(send)
        body = bytearray()
        try:
            await self._receive(Request(scope, receive), body)
            await self._answer(scope["path"], body, reply, receive)
        except ClientDisconnect:
            pass
        except Exception as error:
            await reply.fail(as_api_error(error))
        finally:
            self._free_bytes += len(body)

    async def _receive(self, request: Request, body: bytearray) -> None:
        # A page may post forms and plain text without asking first, but no JSON.
        kind = request.headers.get("content-type", "application/json")
        if kind.partition(";")[0].strip().lower() != "application/json":
            raise ApiError("the Content-Type must be application/json", status=415)
        _check_size(int(request.headers.get("content-length", 0)))
        async for chunk in request.stream():
            _check_size(len(body) + len(chunk))
            if len(chunk) > self._free_bytes:
                raise _busy()
            self._free_bytes -= len(chunk)
            body += chunk

    async def _answer(self, path: str, body: bytearray, reply: Reply, receive: Receive) -> None:
        if not self._free_requests:
            raise _busy()
        self._free_requests -= 1
        try:
            await _while_connected(self._service.answer(path, body, self._name, reply), receive)
        finally:
            self._free_requests += 1


async def _while_connected(work: Coroutine[Any, Any, None], receive: Receive) -> None:
    """After the body, `receive` returns only when the client has gone or has been answered."""
    task = asyncio.create_task(work)
    gone = asyncio.ensure_future(receive())
    gone.add_done_callback(lambda _: task.cancel())
    try:
        await task
    except asyncio.CancelledError:
        raise ClientDisconnect from None
    finally:
        gone.cancel()


def _check_size(size: int) -> None:
    if size > limits.BODY_BYTES:
        message = f"the body is larger than {limits.BODY_BYTES >> 20} MiB"
        raise ApiError(message, status=413, code="request_too_large")


def _busy() -> ApiError:
    return ApiError("the queue is full; try again soon", status=429, code="queue_full")
