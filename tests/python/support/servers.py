"""Runs `rabbet serve` on a free port of loopback.

with serving(path, "--parallel", 2) as server:
    server.client.models.list(), server.post("/v1/completions", {"prompt": "a"})
"""

import http.client
import json
import os
import re
import subprocess
import sys
import tempfile
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

import openai

HOST = "127.0.0.1"
SECONDS = 120  # Only a test that fails waits so long.
JSON = {"Content-Type": "application/json"}


class Response(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    def json(self):
        return json.loads(self.text)

    @property
    def error(self):
        """Checked to be in OpenAI's form."""
        error = self.json()["error"]
        assert error.keys() == {"message", "type", "param", "code"}
        return error


class Server:
    def __init__(self, process, port, log, key):
        self.process, self.port, self._log = process, port, log
        self._headers = {"Authorization": f"Bearer {key}"} if key else {}
        self.client = openai.OpenAI(
            base_url=f"http://{HOST}:{port}/v1",
            api_key=key or "none",
            max_retries=0,
            timeout=SECONDS,
            http_client=openai.DefaultHttpxClient(trust_env=False),  # Past any proxy.
        )

    def connect(self):
        connection = http.client.HTTPConnection(HOST, self.port, timeout=SECONDS)
        connection.connect()
        return connection

    def send(self, path, body=None, headers=None, method="POST"):
        """The connection, with its response unread. A header that is None is left out."""
        body = json.dumps(body) if isinstance(body, dict | list) else body
        given = JSON | self._headers | (headers or {})
        connection = self.connect()
        connection.request(method, path, body, {k: v for k, v in given.items() if v is not None})
        return connection

    def post(self, path, body, headers=None, method="POST"):
        with closing(self.send(path, body, headers, method)) as connection:
            return read(connection)

    def get(self, path, headers=None):
        return self.post(path, None, headers, "GET")

    def log(self):
        return self._log.read_text()

    def resident_bytes(self):
        pages = Path(f"/proc/{self.process.pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE")


def read(connection):
    response = connection.getresponse()
    return Response(response.status, response.headers, response.read().decode())


def command_of(model, *options, limits=None):
    """`limits` replaces values of rabbet._serve.limits."""
    program = ["-m", "rabbet"]
    if limits:
        change = f"from rabbet._serve import limits; vars(limits).update({limits!r})"
        program = ["-c", f"{change}; from rabbet.__main__ import main; main()"]
    return [sys.executable, *program, "serve", str(model), *map(str, options)]


@contextmanager
def serving(model, *options, key=None, limits=None):
    environment = {name: value for name, value in os.environ.items() if name != "RABBET_API_KEY"}
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            command_of(model, "--port", 0, *options, limits=limits),
            stdout=subprocess.PIPE,
            stderr=log,
            text=True,
            env=environment | ({"RABBET_API_KEY": key} if key else {}),
        )
        with process:
            try:
                address = re.search(r"http://127\.0\.0\.1:(\d+)/v1$", process.stdout.readline())
                assert address, Path(log.name).read_text()
                server = Server(process, int(address[1]), Path(log.name), key)
                with server.client:
                    yield server
            finally:
                process.kill()
