"""Who may use the server, and how it starts and ends."""

import asyncio
import signal
import socket
import subprocess
from contextlib import closing

import pytest
from rabbet._serve import main
from rabbet._serve.guard import Guard
from starlette.responses import Response
from support.servers import HOST, command_of, serving

COMPLETIONS, BODY = "/v1/completions", {"prompt": "a", "max_tokens": 1}


@pytest.mark.parametrize("host", ["localhost", "LOCALHOST:1", "127.0.0.1:80", "[::1]:8080"])
def test_names_of_this_machine(server, host):
    assert server.post(COMPLETIONS, BODY, {"Host": host}).status == 200


@pytest.mark.parametrize(
    "headers",
    [
        *({"Host": host} for host in ("page.example", "localhost.page.example", "", "0.0.0.0")),
        *({"Host": host} for host in ("127.0.0.1.page.example", "localhost:1@page.example")),
        {"Host": "page.example", "Origin": "http://page.example"},
        *({"Origin": each} for each in ("https://page.example", "null", "http://localhost:3000")),
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
    ],
    ids=str,
)
def test_a_web_page_is_kept_out(server, headers):
    asked = [
        ("POST", COMPLETIONS),
        ("OPTIONS", COMPLETIONS),
        ("GET", "/v1/models"),
        ("GET", "/health"),
    ]
    for method, path in asked:
        response = server.post(path, BODY, headers, method)
        assert (response.status, response.error["type"]) == (403, "invalid_request_error")
        assert not any(name.lower().startswith("access-control") for name in response.headers)


def test_forms_are_refused(server):
    for kind in "text/plain", "application/x-www-form-urlencoded", "multipart/form-data":
        assert server.post(COMPLETIONS, BODY, {"Content-Type": kind}).status == 415
    assert (
        server.post(COMPLETIONS, BODY, {"Content-Type": "application/JSON; charset=utf-8"}).status
        == 200
    )


@pytest.mark.parametrize(
    ("headers", "status"),
    [({}, 401), ({"authorization": "Bearer k"}, 200), ({"origin": "http://page.example"}, 403)],
)
def test_beyond_loopback_any_name_will_do_with_the_key(headers, status):
    """Without a socket."""
    sent = []

    async def send(message):
        sent.append(message)

    raw = [(name.encode(), value.encode()) for name, value in (headers | {"host": "box"}).items()]
    scope = {"type": "http", "path": "/v1/models", "headers": raw}
    asyncio.run(Guard(Response(), "k", None)(scope, None, send))
    assert sent[0]["status"] == status


@pytest.fixture
def run_here(monkeypatch):
    """The command in this process, where it can open no socket."""
    monkeypatch.delenv("RABBET_API_KEY", raising=False)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("it would listen"))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    return lambda *options: main(["model.gguf", *options])


@pytest.mark.parametrize("host", ["0.0.0.0", "0", "::", "192.0.2.1"])
def test_another_address_needs_a_key(run_here, capsys, host):
    assert run_here("--host", host) == 1
    assert "--api-key" in capsys.readouterr().err


@pytest.mark.parametrize("option", ["--api-key=", "--port=65536", "--parallel=0"])
def test_bad_options(run_here, capsys, option):
    with pytest.raises(SystemExit, match="2"):
        run_here(option)
    assert f"argument {option.partition('=')[0]}" in capsys.readouterr().err


def test_a_taken_port_is_found_before_a_bad_model(server, tmp_path):
    for port, cause in (server.port, f"cannot listen on '{HOST}'"), (0, "absent.gguf"):
        command = command_of(tmp_path / "absent.gguf", "--port", port)
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert (done.returncode, done.stdout, done.stderr.count("\n")) == (1, "", 1)
        assert done.stderr.startswith("rabbet: ") and cause in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_ends_it_in_the_middle_of_answers(folder, number):
    endless = {"prompt": "a", "max_tokens": 10**6, "logit_bias": {"2": -100}, "stream": True}
    with (
        serving(folder, "--threads", 1, "--context", 10**6, "--parallel", 1) as server,
        closing(server.send(COMPLETIONS, endless)) as running,
    ):
        # Only now is it sure to have the one place, which the next must wait for.
        answer = running.getresponse()
        assert answer.status == 200
        with closing(server.send(COMPLETIONS, endless)), closing(server.connect()):
            server.process.send_signal(number)
            assert server.process.wait(60) == 0
        assert server.process.stdout.read() + server.log() == ""
