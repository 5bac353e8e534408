"""A server with one place and a queue of two, and clients that leave, stall or fail."""

import asyncio
import select
import time
from contextlib import ExitStack, closing

import numpy as np
import openai
import pytest
import rabbet
from rabbet._serve.driver import Driver, Job
from rabbet._serve.errors import ApiError
from rabbet._serve.fields import Field
from rabbet._serve.order import read_order
from support.served_models import STOP, babbler, byte_tokenizer
from support.servers import SECONDS, read, serving

PATH, KEY = "/v1/completions", "sesame"
POISON = 0  # After this token the logits are NaN.
SHORT = {"prompt": "a", "max_tokens": 4, "temperature": 0, "logit_bias": {POISON: -100}}
# It would take hours.
ENDLESS = {"prompt": "a", "max_tokens": 10**6, "logit_bias": {STOP: -100, POISON: -100}}


@pytest.fixture(scope="module")
def narrow(tmp_path_factory):
    model = babbler()
    model.stored["model.embed_tokens.weight"][POISON] = np.nan
    folder = model.write_folder(tmp_path_factory.mktemp("narrow"), tokenizer=byte_tokenizer())
    options = "--threads", 1, "--context", 10**6, "--parallel", 1, "--queue", 2
    limits = {"PATIENCE_SECONDS": 1, "ALL_BODY_BYTES": 2**20}
    with serving(folder, *options, key=KEY, limits=limits) as server:
        yield server


def wait_for_status(server, status):
    """Asks with a bad request, which takes no place of the batch."""
    deadline = time.monotonic() + SECONDS
    while (response := server.post(PATH, {})).status != status:
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return response


def test_the_key(narrow):
    assert narrow.get("/health", {"Authorization": None}).status == 200
    assert narrow.get("/v1/models", {"Authorization": f"bearer {KEY}"}).status == 200
    for given in None, "Bearer", KEY, f"Basic {KEY}", f"Bearer {KEY}x", "Bearer \xe9":
        for path in PATH, "/v1/models", "/other":
            response = narrow.post(path, SHORT, {"Authorization": given})
            assert (response.status, response.error["code"]) == (401, "invalid_api_key")
    assert narrow.get("/v1/models", {"Host": "page.example"}).status == 403


def test_a_model_without_a_template_only_completes(narrow):
    with pytest.raises(openai.BadRequestError, match="no chat template"):
        narrow.client.chat.completions.create(model="", messages=[{"role": "user", "content": ""}])


@pytest.mark.parametrize("stream", [False, True])
def test_a_full_queue_refuses_and_clients_that_leave_free_their_places(narrow, stream):
    with ExitStack() as stack:
        clients = [
            stack.enter_context(closing(narrow.send(PATH, ENDLESS | {"stream": stream})))
            for _ in range(3)
        ]
        refusal = wait_for_status(narrow, 429)
        assert (refusal.error["code"], refusal.headers["Retry-After"]) == ("queue_full", "1")
        assert narrow.get("/health").status == 200
        clients[-1].close()
        wait_for_status(narrow, 400)
        waiting = stack.enter_context(closing(narrow.send(PATH, SHORT)))
        for client in clients:
            client.close()
        assert read(waiting).status == 200


def test_many_choices_take_turns_with_others(narrow):
    many = ENDLESS | {"n": 128, "max_tokens": 500}
    with closing(narrow.send(PATH, many)) as crowd:
        for _ in range(3):
            assert narrow.post(PATH, SHORT).status == 200
        assert not select.select([crowd.sock], [], [], 0)[0]


def test_a_client_that_does_not_read_is_dropped(narrow):
    with closing(narrow.send(PATH, ENDLESS | {"stream": True, "logprobs": 20})) as stalled:
        assert stalled.getresponse().status == 200
        assert narrow.post(PATH, SHORT).status == 200


def test_clients_that_stop_sending_take_no_place_and_are_dropped(narrow):
    with ExitStack() as stack:
        stalled = [narrow.send(PATH, "{", {"Content-Length": "9"}) for _ in range(8)]
        stalled += [narrow.connect(), narrow.connect()]
        stalled[-1].sock.sendall(b"POST /v1/comp")
        for each in stalled:
            stack.enter_context(closing(each))
        assert narrow.post(PATH, SHORT).status == 200
        assert [each.sock.recv(1) for each in stalled] == [b""] * 10


def test_all_bodies_together_are_bounded(narrow):
    assert narrow.post(PATH, SHORT | {"user": "x" * 2**20}).status == 429
    for _ in range(3):
        assert narrow.post(PATH, SHORT | {"user": "x" * 2**19}).status == 200


def test_a_failure_is_answered_and_logged_without_the_prompt(narrow):
    before = narrow.post(PATH, SHORT).json()["choices"]
    poisoned = {"prompt": "a secret", "logit_bias": {POISON: 100}}
    response = narrow.post(PATH + "?q=secret", poisoned)
    assert (response.status, response.error["type"]) == (500, "server_error")
    with pytest.raises(openai.APIError, match="is nan"):
        list(narrow.client.completions.create(model="", stream=True, **poisoned))
    assert narrow.post(PATH, SHORT).json()["choices"] == before
    assert "a request failed" in narrow.log()
    assert "secret" not in narrow.log()


def test_a_pass_that_fails_ends_its_requests_and_no_later_one(lm, monkeypatch, capsys):
    def fail(*_):
        raise RuntimeError("a secret".upper())

    async def ask(driver):
        order = read_order(Field({"n": 3}), lm)
        order.prompts, order.max_tokens = [[5]], 2
        job = Job(order)
        driver.submit(job)
        while not job.is_finished:
            await job.news()

    with closing(Driver(lm, 2)) as driver:
        with monkeypatch.context() as patch:
            patch.setattr(rabbet.Batch, "advance", fail)
            with pytest.raises(ApiError, match="A SECRET"):
                asyncio.run(ask(driver))
        asyncio.run(ask(driver))
    log = capsys.readouterr().err
    assert "RuntimeError" in log and "A SECRET" not in log
