"""Batches on each backend. A GPU keeps the caches, and draws the tokens itself."""

import numpy as np
import pytest
import rabbet
from support.backends import CUDA
from support.numpy_decoder import log_softmax
from support.scripted_models import VOCABULARY, endless_model, llama_tokenizer

pytestmark = pytest.mark.parametrize(
    "lm", ["cpu", pytest.param("opencl", marks=pytest.mark.all_only), *CUDA], indirect=True
)

POISON = 4  # Its embedding is NaN, and so is all that it leaves in a cache.
IDS = np.random.default_rng(0).integers(POISON + 1, VOCABULARY, 200).tolist()


@pytest.fixture(scope="module")
def tiny():
    model = endless_model()
    model.stored["model.embed_tokens.weight"][POISON] = np.nan
    model.stored["model.norm.weight"] *= 2
    model.stored["lm_head.weight"][POISON] = 0  # So it is not generated.
    return model


@pytest.fixture(scope="module")
def lm(request, tiny, tmp_path_factory):
    folder = tiny.write_folder(tmp_path_factory.mktemp("model"), tokenizer=llama_tokenizer())
    return rabbet.load_language_model(folder, request.param, context=200, cache="f32")


def tokens_of(generation):
    list(generation)
    return generation.tokens


def assert_greedy(tiny, prompt, generation):
    tokens = tokens_of(generation)
    rows = log_softmax(tiny.logits(prompt + tokens[:-1]))[len(prompt) - 1 :]
    assert tokens == rows.argmax(-1).tolist()
    if found := [logprob for _, logprob, _ in generation.logprobs()]:
        np.testing.assert_allclose(found, rows.max(-1), 0, 1e-4)


def test_places_share_passes_and_starts(tiny, lm):
    batch = lm.batch(4)
    prompts = [IDS[:60], IDS[:50] + IDS[100:105], IDS[:41] + IDS[110:115]]
    generations = [
        batch.generate(prompt, 8, logprobs=logprobs)
        for prompt, logprobs in zip(prompts, [None, 0, 0], strict=True)
    ]
    for prompt, generation in zip(prompts, generations, strict=True):
        assert_greedy(tiny, prompt, generation)
    assert [each.cached_size for each in generations] == [0, 50, 41]


@pytest.mark.parametrize("settings", [{}, {"top_k": 9, "top_p": 0.9, "min_p": 0.05}])
def test_a_seeded_text_is_the_same_whoever_needs_the_logits(lm, settings):
    def drawn(own, neighbours):
        batch = lm.batch(4)
        others = [batch.generate(IDS[i : i + 5], 20, **neighbours) for i in (10, 20)]
        tokens = tokens_of(batch.generate(IDS[:5], 12, 1.5, seed=3, **settings, **own))
        assert all(other.tokens for other in others)
        return tokens

    assert drawn({}, {}) == drawn({}, {"presence_penalty": 1}) == drawn({"logprobs": 1}, {})
    assert drawn({}, {}) != tokens_of(lm.batch(4).generate(IDS[:5], 12))
    if not settings:  # Then the host, which any rule calls in, goes by the same order of tokens.
        assert drawn({"logit_bias": {5: 0}}, {}) == drawn({}, {})


def test_nans_end_one_generation_and_harm_no_other_then_or_later(tiny, lm):
    batch = lm.batch(4)
    for generation in [batch.generate([POISON] * 120) for _ in range(4)]:
        with pytest.raises(rabbet.Error, match="logit of 0 is -?nan"):
            next(generation)
    assert batch.generate([POISON] * 120).cached_size == 0
    prompts = [IDS[:1], IDS[10:15], IDS[20:60]]
    sick, *healthy = [batch.generate(prompt, 6) for prompt in [[POISON], *prompts]]
    for prompt, generation in zip(prompts, healthy, strict=True):
        assert_greedy(tiny, prompt, generation)
    with pytest.raises(rabbet.Error, match="nan"):
        sick.take()
