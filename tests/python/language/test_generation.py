"""Streaming text, and the ways in which it ends."""

import json

import numpy as np
import pytest
import rabbet
from support.scripted_models import (
    BOS,
    EOS,
    VOCABULARY,
    ids_of,
    llama_tokenizer,
    write_script_model,
    write_table_model,
)

# After "a" comes " b€ cxyz😀 d"; after "e" comes " f e f e ..." for ever.
STORY = ids_of("▁b", "€".encode(), "▁c", "x", VOCABULARY - 1, "y", "z", "😀".encode(), "▁d")
SCRIPTS = [ids_of("▁a", *STORY), ids_of(BOS, "▁e", "▁f", "▁e")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_script_model(tmp_path_factory.mktemp("model"), *SCRIPTS)


@pytest.fixture(scope="module")
def lm(folder):
    return rabbet.load_language_model(folder, context=200)


def test_pieces_are_whole_characters_that_continue_the_prompt(lm):
    generation = lm.generate("a")
    assert generation.stop_reason is None
    pieces = list(generation)
    assert pieces == [" b", "€", " c", "x", "y", "z", "😀", " d"]
    assert "a" + "".join(pieces) == llama_tokenizer().decode(ids_of("▁a", *STORY))
    assert (generation.tokens, generation.stop_reason) == (STORY, "stop_token")
    assert list(generation) == []


@pytest.mark.parametrize("count", range(len(STORY) + 1))
def test_a_text_that_is_cut_anywhere_is_what_decode_gives(lm, count):
    generation = lm.generate("a", max_tokens=count)
    assert "a" + "".join(generation) == lm.decode(ids_of("▁a", *STORY[:count]))
    assert (generation.tokens, generation.stop_reason) == (STORY[:count], "max_tokens")


def test_a_character_that_the_prompt_begins_is_finished(lm):
    assert next(lm.generate(STORY[:2])) == "€"


def test_only_a_text_gets_the_bos(lm):
    assert lm.encode("a") == ids_of("▁a")
    assert [lm.generate(prompt).prompt_size for prompt in ("", "a", ids_of("▁a"))] == [1, 2, 1]
    assert lm.generate("<s>", special=True).prompt_size == 1
    assert lm.generate("<s>").prompt_size == 1 + len(lm.encode("<s>")) > 2


def test_the_defaults_are_128_greedy_tokens(lm):
    assert "".join(lm.generate("e")) == " f e" * 64


@pytest.mark.parametrize(
    ("stop", "pieces", "reason"),
    [
        ("xyz", [" b", "€", " c"], "stop_string"),
        ("b", [" "], "stop_string"),
        (" b", [], "stop_string"),
        (["z😀", "cxy"], [" b", "€", " "], "stop_string"),
        (["y", "xy"], [" b", "€", " c"], "stop_string"),
        ("cxy!", [" b", "€", " ", "cxyz", "😀", " d"], "stop_token"),
        ("😀 d!", [" b", "€", " c", "x", "y", "z", "😀 d"], "stop_token"),
        ("a b", [" b", "€", " c", "x", "y", "z", "😀", " d"], "stop_token"),
    ],
)
def test_stop_strings(lm, stop, pieces, reason):
    generation = lm.generate("a", stop=stop)
    assert (list(generation), generation.stop_reason) == (pieces, reason)


def test_the_last_token_releases_or_completes_a_stop_string(lm):
    assert list(lm.generate("a", max_tokens=6, stop="cxy")) == [" b", "€", " ", "cx"]
    generation = lm.generate("a", max_tokens=6, stop="cx")
    assert ("".join(generation), generation.stop_reason) == (" b€ ", "stop_string")


def test_a_stop_string_that_overlaps_a_false_start(lm):
    assert "".join(lm.generate("e", stop=[" f e f e!", "e f e f"])) == " f "


def test_stop_tokens_are_the_users_and_the_files(lm, tmp_path):
    assert "".join(lm.generate("a", stop_tokens=ids_of("y"))) == " b€ cx"
    assert "".join(lm.generate("a", stop_tokens=ids_of("q"))) == " b€ cxyz😀 d"
    write_script_model(tmp_path, *SCRIPTS)
    settings = {"eos_token_id": ids_of(EOS, "z")}
    (tmp_path / "generation_config.json").write_text(json.dumps(settings))
    assert "".join(rabbet.load_language_model(tmp_path, context=20).generate("a")) == " b€ cxy"
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"eos_token": "x"}))
    lm = rabbet.load_language_model(tmp_path, context=20)
    assert ("".join(lm.generate("a")), lm.stop_tokens) == (" b€ c", ids_of(EOS, "x", "z"))


def test_a_full_context_fails_after_the_text_so_far(folder):
    lm = rabbet.load_language_model(folder, context=6)
    generation, pieces = lm.generate("e", max_tokens=None, stop="f!"), []
    for _ in range(2):
        with pytest.raises(rabbet.Error, match="context of 6 tokens is full") as raised:
            for piece in generation:
                pieces.append(piece)
    assert ("".join(pieces), raised.value.kind) == (" f e f e f", "limit")
    assert generation.stop_reason is None
    assert "".join(lm.generate("e", max_tokens=5)) == " f e f e f"
    with pytest.raises(rabbet.Error, match="no room for 7 more"):
        lm.generate("a a a a a a")


def test_a_cancelled_generation_stays_so(lm):
    generation = lm.generate("e")
    next(generation)
    generation.cancel()
    with pytest.raises(rabbet.Error, match="cancelled"):
        next(generation)
    assert len(generation.tokens) == 1


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"max_tokens": -1}, "max_tokens: expected 0 or more"),
        ({"max_tokens": 2.5}, "max_tokens must be a whole number"),
        ({"temperature": -0.1}, "temperature: expected 0 or more"),
        ({"temperature": np.nan}, "temperature"),
        ({"temperature": np.inf}, "temperature"),
        ({"temperature": "1"}, "temperature must be a number"),
        ({"top_k": -1}, "top_k"),
        ({"top_p": 1.5}, "top_p: expected 0 to 1"),
        ({"min_p": -1}, "min_p"),
        ({"repetition_penalty": 0}, "repetition_penalty"),
        ({"presence_penalty": np.inf}, "presence_penalty: expected a finite number"),
        ({"frequency_penalty": np.nan}, "frequency_penalty"),
        ({"logit_bias": {VOCABULARY: 1}}, "logit_bias: token 320 is outside"),
        ({"logit_bias": {1: np.inf}}, "logit_bias: expected a finite number or -inf"),
        ({"logit_bias": {"1": 1}}, "logit_bias .* holds a str"),
        ({"logit_bias": [1]}, "logit_bias must map"),
        ({"logprobs": -1}, "logprobs: expected 0 or more"),
        ({"logprobs": True}, "logprobs must be a whole number"),
        ({"allowed": b"a"}, "allowed must be a function"),
        ({"seed": -1}, "seed"),
        ({"stop": ""}, "empty string"),
        ({"stop": [3]}, "stop must be a str"),
        ({"stop": "\ud800"}, "UTF-8"),
        ({"stop_tokens": [VOCABULARY]}, "stop token 320 is outside"),
        ({"prompt": []}, "prompt is empty"),
        ({"prompt": [VOCABULARY]}, "token 320 is outside"),
        ({"prompt": b"a"}, "not bytes"),
        ({"prompt": "\ud800"}, "UTF-8"),
    ],
)
def test_bad_settings_fail_at_the_call(lm, settings, message):
    with pytest.raises(rabbet.Error, match=message) as raised:
        lm.generate(**{"prompt": "a"} | settings)
    assert raised.value.kind == "argument"


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_nan_logit_is_an_error(tmp_path, temperature):
    logits = np.zeros(VOCABULARY)
    logits[[3, 200]] = 9, np.nan
    lm = rabbet.load_language_model(write_table_model(tmp_path, logits), context=2)
    generation = lm.generate("a", temperature=temperature)
    for _ in range(2):
        with pytest.raises(rabbet.Error, match="logit of 200 is -?nan"):
            next(generation)


def test_decode_takes_the_models_whole_vocabulary(lm):
    assert lm.decode(np.array(ids_of("x", VOCABULARY - 1, "y"))) == "xy"
    with pytest.raises(rabbet.Error, match="token 320 is outside"):
        lm.decode([VOCABULARY])


def test_a_tokenizer_that_is_refused_fails_the_load(tmp_path):
    path = write_script_model(tmp_path) / "tokenizer.json"
    tokenizer = json.loads(path.read_bytes())
    tokenizer["model"]["type"] = "Mystery"
    path.write_text(json.dumps(tokenizer))
    with pytest.raises(rabbet.Error, match="Mystery"):
        rabbet.load_language_model(tmp_path)
