"""The servers that these tests share."""

import warnings
from functools import partial

import pytest
import rabbet
from support import served_models
from support.servers import serving

SCRIPTS = {
    "call": ["Let me see. <ca", 'll>{"name": "add", "argu', 'ments": {"a": 1, "b": 2}}</call>'],
    "two": [
        '<call>{"name": "add", "arguments": {"a": 3, "b": 4}}</call>',
        '<call>{"name": "say", "arguments": {"text": "é"}}</call>',
    ],
    "unfit": ["Well<c", 'all>{"name": "add", "arguments": {"a":', ' "x"}}</call>'],
    "stranger": ['<call>{"name": "rm", "arguments": {}}</call>'],
    "talk": ["One,", " two,", " three."],
}


@pytest.fixture(autouse=True)
def _take_completions():
    """The openai package calls that endpoint deprecated."""
    warnings.filterwarnings("ignore", "deprecated$", DeprecationWarning)


@pytest.fixture(scope="session")
def folder(tmp_path_factory):
    template = served_models.template("<|turn|>", "<|end|>")
    return served_models.write_babbler(tmp_path_factory.mktemp("serve") / "babbler", template)


@pytest.fixture(scope="session")
def lm(folder):
    return rabbet.load_language_model(folder, threads=1, context=1024)


@pytest.fixture(scope="session")
def server(folder):
    with serving(folder, "--threads", 1, "--context", 1024) as server:
        yield server


@pytest.fixture(scope="session")
def scripted(tmp_path_factory):
    folder = served_models.write_scripted(tmp_path_factory.mktemp("scripted"), SCRIPTS)
    with serving(folder, "--threads", 1) as server:
        yield server


@pytest.fixture(scope="session")
def chat(server):
    """Greedy and short, unless a test says otherwise."""
    return partial(
        server.client.chat.completions.create,
        model="any",
        messages=[{"role": "user", "content": "Hi"}],
        temperature=0,
        max_tokens=24,
    )


@pytest.fixture(scope="session")
def complete(server):
    return partial(
        server.client.completions.create,
        model="any",
        prompt="Once",
        temperature=0,
    )
