"""Who may ask: programs that have the key, if there is one, and no web page."""

import hmac
import ipaddress
import re

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from rabbet._serve.errors import ApiError
from rabbet._serve.reply import Reply

_HOST = re.compile(r"(?:\[(?P<address>[0-9a-f:.]+)\]|(?P<name>[^:]+))(?::[0-9]*)?")


class Guard:
    """`local_name` is the name under which it listens on loopback, or None beyond loopback.

    There the names that lead to it are not known, and the key keeps pages out.
    """

    def __init__(self, app: ASGIApp, key: str | None, local_name: str | None) -> None:
        self._app, self._key, self._local_name = app, key, local_name

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        try:
            self._keep_pages_out(headers)
            if scope["path"] != "/health":
                self._check_key(headers)
        except ApiError as error:
            await Reply(send).fail(error)
        else:
            await self._app(scope, receive, send)

    def _keep_pages_out(self, headers: Headers) -> None:
        host = headers.get("host", "").lower()
        # A page can point its own name at loopback, and is then of the same origin.
        if self._local_name is not None and not _is_local(host, self._local_name.lower()):
            message = "the Host header must name this machine, as localhost or 127.0.0.1 does"
            raise ApiError(message, status=403, code="host_not_allowed")
        # A browser sends no Origin for an image or a link, but it does say whose that is.
        is_foreign = headers.get("sec-fetch-site", "none") not in ("none", "same-origin")
        if is_foreign or any(each != f"http://{host}" for each in headers.getlist("origin")):
            message = "the Origin is a web page's, and those may not use this server"
            raise ApiError(message, status=403, code="origin_not_allowed")

    def _check_key(self, headers: Headers) -> None:
        if self._key is None:
            return
        scheme, _, key = headers.get("authorization", "").partition(" ")
        is_right = hmac.compare_digest(key.strip().encode(), self._key.encode())
        if scheme.lower() != "bearer" or not is_right:
            message = "the API key is missing or wrong; send it as 'Authorization: Bearer KEY'"
            raise ApiError(message, status=401, code="invalid_api_key")


def _is_local(host: str, local_name: str) -> bool:
    match = _HOST.fullmatch(host)
    name = (match["address"] or match["name"]) if match else ""
    try:
        return ipaddress.ip_address(name).is_loopback
    except ValueError:
        return name in ("localhost", local_name)
