"""Memory over many requests, and a real model."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median

import pytest
from support.servers import serving

pytestmark = pytest.mark.all_only

CHAT, COMPLETIONS = "/v1/chat/completions", "/v1/completions"


def format_of(schema):
    return {"type": "json_schema", "json_schema": {"name": "s", "schema": schema}}


def ask(server, number):
    """One of ten kinds of requests. No two have the same prompt, schema or tool."""
    text = f"{number} " * (1 + number % 13)
    chat = {"messages": [{"role": "user", "content": text}], "max_tokens": 8}
    schema = {"type": "object", "properties": {text: {"type": "integer"}}, "required": [text]}
    tool = {"type": "function", "function": {"name": f"f{number}", "parameters": schema}}
    kinds = [
        (CHAT, chat, 200),
        (CHAT, chat | {"stream": True, "logprobs": True, "top_logprobs": 5}, 200),
        (CHAT, chat | {"response_format": format_of(schema)}, 200),
        (CHAT, chat | {"response_format": format_of({"const": number}), "stream": True}, 200),
        (CHAT, chat | {"tools": [tool], "tool_choice": "required"}, 200),
        (CHAT, chat | {"response_format": format_of({"not": schema})}, 400),
        (COMPLETIONS, {"prompt": [text, "a"], "n": 2, "stop": text, "max_tokens": 4}, 200),
        (COMPLETIONS, {"prompt": text * 600}, 400),
        (COMPLETIONS, "{" + text * 100, 400),
        (CHAT, chat | {"max_tokens": None, "stream": number % 20 < 10}, None),
    ]
    path, body, status = kinds[number % len(kinds)]
    if status:
        assert server.post(path, body).status == status
    else:
        leaving = server.send(path, body)
        if body["stream"]:
            leaving.getresponse().close()
        leaving.close()


def test_memory_is_flat_over_ten_thousand_requests(folder):
    with (
        serving(folder, "--threads", 1, "--context", 1024) as server,
        ThreadPoolExecutor(8) as pool,
    ):
        resident = []
        for first in range(0, 12_500, 500):
            list(pool.map(partial(ask, server), range(first, first + 500)))
            resident.append(server.resident_bytes())
        # One reading is off by up to 2 MiB either way, as the heap gives pages back.
        assert median(resident[22:25]) - median(resident[2:5]) < 4 * 2**20
        assert server.log() == ""


def test_smollm2(hub):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    hub(name, "model.safetensors")
    question = [{"role": "user", "content": "What is the capital of France?"}]
    city = {"type": "string", "maxLength": 40}
    schema = {
        "properties": {"capital": city},
        "required": ["capital"],
        "additionalProperties": False,
    }
    with serving(name) as server:
        chat = partial(server.client.chat.completions.create, model=name, temperature=0)
        answer = chat(messages=question, max_tokens=40)
        assert (answer.model, answer.choices[0].finish_reason) == (name, "stop")
        assert "Paris" in answer.choices[0].message.content
        answer = chat(messages=question, response_format=format_of(schema | {"type": "object"}))
        assert "Paris" in json.loads(answer.choices[0].message.content)["capital"]
        usage = answer.usage
        assert usage.prompt_tokens_details.cached_tokens == usage.prompt_tokens - 1
