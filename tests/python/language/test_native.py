"""The C and C++ interfaces, which give the text that Python and the command give."""

import subprocess

import pytest
import rabbet
from support.language_models import tiny_model
from support.scripted_models import VOCABULARY, llama_tokenizer

# The programs have the same.
SETTINGS = {
    "max_tokens": 20,
    "temperature": 0.9,
    "top_k": 50,
    "top_p": 0.95,
    "min_p": 0.01,
    "repetition_penalty": 1.2,
    "seed": 7,
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    model = tiny_model(vocab_size=VOCABULARY)
    return model.write_folder(tmp_path_factory.mktemp("model"), tokenizer=llama_tokenizer())


@pytest.fixture(scope="module")
def text(folder):
    generation = rabbet.load_language_model(folder, context=32).generate("a b", **SETTINGS)
    text = "".join(generation)
    assert len(set(generation.tokens)) > 15
    return text


def test_a_c_program(folder, text, c_program):
    assert c_program("language_test", folder) == text


def test_a_cpp_program(folder, text, program):
    assert program("language_text", folder) == text


def test_a_token_allocates_next_to_nothing(folder, program):
    """A plan would take thousands."""
    assert int(program("language_allocations", folder)) <= 6


def test_the_command(folder, text, command):
    options = [f"--{name.replace('_', '-')}={value}" for name, value in SETTINGS.items()]
    printed = subprocess.check_output(
        [command, "generate", folder, "a b", "--context=32", *options]
    )
    assert printed.decode() == text + "\n"
