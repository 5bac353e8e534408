"""Biases, penalties, masks and log-probabilities, on a vocabulary that fills no whole vector."""

import numpy as np
import pytest
import rabbet
from support.language_models import tiny_model
from support.needs import need_package
from support.numpy_decoder import log_softmax
from support.scripted_models import llama_tokenizer

SIZE = 1003
PROMPT = [7, 1002, 7, 40]
FIRST_DRAW = 14514284786278117030 / 2**64  # Of mt19937_64, with its default seed of 5489.


@pytest.fixture(scope="module")
def lm(tmp_path_factory):
    model = tiny_model(vocab_size=SIZE, eos_token_id=None)
    folder = model.write_folder(tmp_path_factory.mktemp("model"), tokenizer=llama_tokenizer())
    return rabbet.load_language_model(folder, threads=1, context=64)


def finished(lm, prompt, max_tokens, **settings):
    generation = lm.generate(prompt, max_tokens, **settings)
    list(generation)
    return generation


def greedy(lm, count, rule):
    """`rule(logits, generated)` gives the logits to choose from."""
    generated = []
    for _ in range(count):
        generated.append(int(np.argmax(rule(lm.sequence().feed(PROMPT + generated), generated))))
    return generated


def mask_of(ids):
    return np.packbits(np.isin(np.arange(SIZE), ids), bitorder="little")


@pytest.mark.parametrize(("presence", "frequency"), [(-2, 0), (0, 0.3), (-3, 1.1)])
def test_penalties_follow_the_formula_of_openai(lm, presence, frequency):
    bias = np.zeros(SIZE)
    bias[[7, 40, 500]] = 5

    def rule(logits, generated):
        counts = np.bincount(generated, minlength=SIZE)
        return logits + bias - counts * frequency - (counts > 0) * presence

    settings = {"logit_bias": dict.fromkeys([7, 40, 500], 5)}
    penalties = {"presence_penalty": presence, "frequency_penalty": frequency}
    tokens = finished(lm, PROMPT, 30, **settings, **penalties).tokens
    assert tokens == greedy(lm, 30, rule) != finished(lm, PROMPT, 30, **settings).tokens


@pytest.mark.all_only
def test_the_order_of_the_rules_is_that_of_transformers(lm):
    need_package("transformers")
    import torch
    import transformers

    bias, few = {7: 3.0, 40: 4.5, 1002: 2.0, 9: -np.inf}, [7, 9, 40, 1002, *range(100, 130)]
    rules = transformers.LogitsProcessorList(
        [
            transformers.SequenceBiasLogitsProcessor({(id,): x for id, x in bias.items()}),
            transformers.RepetitionPenaltyLogitsProcessor(1.8),
            transformers.PrefixConstrainedLogitsProcessor(lambda *_: few, 1),
        ]
    )

    def rule(logits, generated):
        return rules(torch.tensor([PROMPT + generated]), torch.from_numpy(logits)[None]).numpy()

    settings = {"logit_bias": bias, "repetition_penalty": 1.8, "allowed": lambda _: mask_of(few)}
    assert finished(lm, PROMPT, 40, **settings).tokens == greedy(lm, 40, rule)


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_mask_is_asked_once_before_each_choice(lm, temperature):
    script, calls = [0, 7, 8, 999, 1000, 1001, 1002], []

    def allowed(last):
        calls.append(last)
        return bytearray(mask_of(script[len(calls) - 1])) + b"\xff"

    assert finished(lm, PROMPT, 7, temperature=temperature, allowed=allowed).tokens == script
    assert calls == [None, *script[:-1]]


@pytest.mark.parametrize(
    ("mask", "error", "message"),
    [
        (b"\xff" * 125, rabbet.Error, "126 bytes or more, found 125"),
        (bytes(126), rabbet.Error, "allows no token"),
        (126, TypeError, "bytes-like"),
    ],
)
def test_a_bad_mask_fails_the_generation(lm, mask, error, message):
    with pytest.raises(error, match=message):
        next(lm.generate(PROMPT, allowed=lambda _: mask))


def test_logprobs_are_those_of_the_models_own_logits(lm):
    settings = {"temperature": 2, "seed": 1, "logit_bias": {5: 9}, "repetition_penalty": 2}
    generation = finished(lm, PROMPT, 12, logprobs=5, **settings)
    tokens = generation.tokens
    assert tokens == finished(lm, PROMPT, 12, **settings).tokens
    logits = lm.sequence().feed(PROMPT + tokens[:-1], all_logits=True)[len(PROMPT) - 1 :]
    rows = log_softmax(logits.astype(np.float64))
    for token, row, (id, logprob, others) in zip(tokens, rows, generation.logprobs(), strict=True):
        assert [id, *dict(others)] == [token, *np.argsort(-row)[:5]]
        np.testing.assert_allclose(
            [logprob, *dict(others).values()], row[[id, *dict(others)]], 0, 1e-6
        )
    assert generation.logprobs(10) == generation.logprobs()[10:]
    assert generation.logprobs(99) == finished(lm, PROMPT, 2).logprobs() == []
    assert [len(finished(lm, PROMPT, 1, logprobs=n).logprobs()[0][2]) for n in (0, 9999)] == [
        0,
        SIZE,
    ]
    with pytest.raises(rabbet.Error, match="start: expected 0 or more"):
        generation.logprobs(-1)


@pytest.mark.parametrize("temperature", [0.02, 1, 50])
def test_the_token_is_where_the_running_probability_passes_the_draw(lm, temperature):
    for first in range(0, SIZE, 20):
        shares = np.exp(log_softmax(lm.sequence().feed([first]).astype(np.float64) / temperature))
        expected = np.searchsorted(shares.cumsum(), FIRST_DRAW)
        assert finished(lm, [first], 1, temperature=temperature, seed=5489).tokens == [expected]
