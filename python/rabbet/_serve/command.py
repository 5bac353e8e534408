"""The command: its options, its socket, and its start and end."""

import argparse
import ipaddress
import os
import signal
import socket
import sys
from contextlib import closing
from pathlib import Path

import uvicorn

from rabbet._chat.options import add_model_options, count, load_options
from rabbet._core import Error
from rabbet._encoder import Encoder, is_encoder
from rabbet._hub import local_path
from rabbet._language import load_language_model
from rabbet._serve.app import make_app
from rabbet._serve.connection import Connection
from rabbet._serve.encoding import Encoding
from rabbet._serve.generating import Generating
from rabbet._serve.guard import Guard
from rabbet._serve.service import Service

_KEY_VARIABLE = "RABBET_API_KEY"


def main(argv: list[str]) -> int:
    args = _parser().parse_args(argv)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        _serve(args)
    except Error as error:
        print(f"rabbet: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        pass
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "rabbet serve", description="Answers OpenAI's API over HTTP.", allow_abbrev=False
    )
    add_model_options(parser)
    add = parser.add_argument
    add("--host", default="127.0.0.1", help="Default: 127.0.0.1. Beyond loopback it needs a key")
    add("--port", type=_port, default=8080, help="Default: 8080. 0 takes a free one")
    add(
        "--api-key",
        metavar="KEY",
        type=_key,
        default=os.environ.get(_KEY_VARIABLE),
        help=f"What clients must send. Default: ${_KEY_VARIABLE}, or none",
    )
    add("--parallel", metavar="N", type=count, default=8, help="Answers made at once (default: 8)")
    add("--queue", metavar="N", type=count, default=256, help="Requests that wait (default: 256)")
    return parser


def _port(text: str) -> int:
    if not text.isdecimal() or int(text) > 65535:
        raise argparse.ArgumentTypeError(f"expected a number from 0 to 65535, found {text!r}")
    return int(text)


def _key(text: str) -> str:
    if not text or not all("!" <= character <= "~" for character in text):
        raise argparse.ArgumentTypeError(
            f"the key, here or in ${_KEY_VARIABLE}, must be one or more visible ASCII characters"
        )
    return text


def _serve(args: argparse.Namespace) -> None:
    # The socket comes first, so that its faults are known before a long load.
    with (
        _listen(args.host, args.port, args.api_key is not None) as listener,
        closing(_open(args)) as service,
    ):
        address, port = listener.getsockname()[:2]
        local_name = args.host if ipaddress.ip_address(address).is_loopback else None
        name = Path(os.path.abspath(args.model)).name if os.path.exists(args.model) else args.model
        config = uvicorn.Config(
            Guard(make_app(service, name, args.parallel + args.queue), args.api_key, local_name),
            http=Connection,
            ws="none",
            lifespan="off",
            proxy_headers=False,
            timeout_keep_alive=30,  # Longer than most clients', so that none sends as it closes.
            # Its lines would hold URLs and the messages of exceptions, and so perhaps prompts.
            log_config=None,
            log_level="critical",
            access_log=False,
        )
        # The driver waits this long for the GIL while a worker reads a large request.
        sys.setswitchinterval(0.001)
        host = f"[{address}]" if ":" in address else address
        print(f"Serving {name!a} at http://{host}:{port}/v1", flush=True)
        _Server(config).run([listener])


def _open(args: argparse.Namespace) -> Service:
    path, options = local_path(args.model), load_options(args)
    if not is_encoder(path):
        # Elsewhere a plan takes a few milliseconds, or a long prompt takes too long.
        rehearse = options.get("backend", "").startswith("cuda")
        return Generating(load_language_model(path, **options), args.parallel, rehearse)
    for name in options.keys() & {"adapter", "weights"}:
        raise Error(f"--{name} is for language models, and {args.model!r} is an encoder")
    shared = {name: value for name, value in options.items() if name not in ("context", "cache")}
    return Encoding(Encoder(path, **shared))


def _listen(host: str, port: int, has_key: bool) -> socket.socket:
    try:
        found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
        family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
        if not has_key and not ipaddress.ip_address(address[0]).is_loopback:
            raise Error(
                f"{host} is not a loopback address, so other machines could use the model: "
                f"give --api-key, or set {_KEY_VARIABLE}"
            )
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        raise Error(f"cannot listen on {host!r}, port {port}: {error}") from None
    # Connections inherit it. Without it, a small write may wait 40 ms for the one before.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Waits for no answer: each ends as if its client had gone."""
        for connection in list(self.server_state.connections):
            connection.transport.abort()
        await super().shutdown(sockets)
