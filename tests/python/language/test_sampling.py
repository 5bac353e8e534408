"""The tokens that are drawn, against distributions worked out by hand and by transformers."""

import numpy as np
import pytest
import rabbet
from support.needs import need_package
from support.scripted_models import VOCABULARY, ids_of, write_table_model

TOKENS = ids_of(*"qcxam")
SHARES = np.array([0.4, 0.25, 0.15, 0.12, 0.08])
DRAWS = 1000


def model_of(folder, logits):
    return rabbet.load_language_model(write_table_model(folder, logits), threads=1, context=16)


@pytest.fixture(scope="module")
def lm(tmp_path_factory):
    logits = np.full(VOCABULARY, -1000.0)
    logits[TOKENS] = np.log(SHARES * 5)  # Two are positive, and three negative.
    return model_of(tmp_path_factory.mktemp("model"), logits)


def tokens(lm, prompt, **settings):
    generation = lm.generate(prompt, **settings)
    list(generation)
    return generation.tokens


def assert_drawn_from(expected, drawn):
    """Each count is within five standard deviations, so a share of 0 is never drawn."""
    expected = expected / expected.sum()
    counts = np.bincount(drawn, minlength=VOCABULARY)
    deviations = np.sqrt(len(drawn) * expected * (1 - expected))
    allowed = 5 * deviations + 2 * (expected > 0)
    assert np.flatnonzero(abs(counts - len(drawn) * expected) > allowed).tolist() == []


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, SHARES),
        ({"temperature": 0.5}, SHARES**2),
        ({"temperature": 1e-300}, [1]),
        ({"top_k": 3}, SHARES[:3]),
        ({"top_p": 0.7}, SHARES[:3]),
        ({"top_p": 0}, [1]),
        ({"min_p": 0.25}, SHARES[:4]),
        # Top-p sees the shares that temperature and top-k leave, and min-p comes after it.
        ({"top_k": 2, "top_p": 0.6}, [1]),
        ({"temperature": 0.5, "top_p": 0.7}, SHARES[:2] ** 2),
        ({"top_p": 0.6, "min_p": 0.5}, SHARES[:2]),
        ({"repetition_penalty": 2}, [2**0.5, 1.25, 0.75**2, 0.6, 0.4]),
    ],
)
def test_the_distribution(lm, settings, weights):
    expected = np.zeros(VOCABULARY)
    expected[TOKENS[: len(weights)]] = weights
    settings = {"temperature": 1, "max_tokens": 1} | settings
    prompt = ids_of(*"xq") if "repetition_penalty" in settings else ids_of("z")
    assert_drawn_from(expected, [tokens(lm, prompt, seed=i, **settings)[0] for i in range(DRAWS)])


def test_the_penalty_counts_each_token_once_and_also_when_greedy(lm):
    # log(2) / 4 is below log(1.25), and above log(1.25) / 4.
    assert tokens(lm, ids_of("z"), max_tokens=5, repetition_penalty=4) == ids_of(*"qcqqq")


def test_a_seed_fixes_the_text(lm):
    def text(seed):
        return "".join(lm.generate(ids_of("z"), max_tokens=16, temperature=1, seed=seed))

    # mt19937_64 starts at 0.79, 0.25, 0.71 and 0.95 of its range, and tokens go by their ids.
    assert text(5489)[:4] == "qcqx"
    assert text(2**64 - 1) == text(2**64 - 1) != text(1)
    assert text(None) != text(None)


@pytest.mark.all_only
@pytest.mark.parametrize("case", range(12))
def test_against_the_logits_processors_of_transformers(case, tmp_path):
    need_package("transformers")
    import torch
    import transformers

    rng = np.random.default_rng(case)
    logits = rng.normal(0, 2.5, VOCABULARY)
    logits[:3] = -1000  # No stop token.
    lm = model_of(tmp_path, logits)
    prompt = [*map(int, np.argsort(logits)[-7::2]), 100]
    settings = {
        "repetition_penalty": float(rng.choice([0.8, 1.3, 2.0])),
        "temperature": float(rng.choice([0.6, 1.0, 1.7])),
        "top_k": int(rng.choice([5, 20, 1000])),
        "top_p": float(rng.choice([0.5, 0.9, 1.0])),
        "min_p": float(rng.choice([0.0, 0.02, 0.2])),
    }
    # The model is there for the order in which `generate` applies them.
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = transformers.LlamaConfig(vocab_size=VOCABULARY, num_hidden_layers=1, **sizes)
    oracle = transformers.LlamaForCausalLM(config)
    own = torch.from_numpy(lm.sequence().feed(prompt))
    oracle.lm_head.register_forward_hook(lambda _, __, output: own.expand_as(output))
    result = oracle.generate(
        torch.tensor([prompt]),
        do_sample=True,
        max_new_tokens=1,
        output_scores=True,
        return_dict_in_generate=True,
        **settings,
    )
    expected = result.scores[0][0].double().softmax(-1).numpy()
    drawn = [tokens(lm, prompt, max_tokens=1, seed=i, **settings)[0] for i in range(3 * DRAWS)]
    assert_drawn_from(expected, drawn)
