"""Generations that share passes: their texts, their places, and what they reuse."""

import gc
import re
import signal
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
import rabbet
from support.scripted_models import EOS, VOCABULARY, ids_of, write_endless_model, write_table_model

CONTEXT = 400
LONG = 50_000  # Attention over so many tokens takes far longer than a test waits.
EVERY_TOKEN = b"\xff" * (VOCABULARY // 8)


def ids(seed, count):
    """Lists with different seeds start differently."""
    return [10 + seed, *np.random.default_rng(seed).integers(3, VOCABULARY, count - 1).tolist()]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_endless_model(tmp_path_factory.mktemp("model"))


@pytest.fixture(scope="module")
def lm(folder):
    return rabbet.load_language_model(folder, context=CONTEXT)


def outcome(generation):
    return "".join(generation), generation.tokens, generation.logprobs(), generation.stop_reason


def finished(batch, prompt, max_tokens=4):
    generation = batch.generate(prompt, max_tokens, logprobs=1)
    list(generation)
    return generation


def assert_as_alone(lm, generation, prompt, max_tokens=4):
    list(generation)
    assert generation.logprobs() == finished(lm, prompt, max_tokens).logprobs()


@pytest.mark.parametrize("size", [3, 11])
def test_a_text_does_not_depend_on_the_others(lm, size):
    kinds = [{}, {"temperature": 1}, {"temperature": 2, "top_p": 0.8}, {"frequency_penalty": 1}]
    orders = [
        (
            ids(i % 2, 1 + 37 * i % 150),
            {"max_tokens": 9 + i, "seed": i, "logprobs": 2} | kinds[i % 4],
        )
        for i in range(14)
    ]
    batch, generations = lm.batch(size), []
    for prompt, settings in orders:
        while not batch.free:
            batch.advance(60)
        generations.append(batch.generate(prompt, **settings))
    for generation, (prompt, settings) in zip(generations, orders, strict=True):
        assert outcome(generation) == outcome(lm.generate(prompt, **settings))
    assert any(generation.cached_size for generation in generations)


def test_one_pass_serves_all_and_take_does_no_work(lm):
    batch = lm.batch(3)
    batch.advance(60)
    generations = [batch.generate(ids(i, 1), 3 + i) for i in range(3)]
    assert [(each.take(), each.tokens) for each in generations] == [("", [])] * 3
    batch.advance()
    assert [len(each.tokens) for each in generations] == [1, 1, 1]
    batch.advance(60)
    assert [len(each.tokens) for each in generations] == [3, 3, 3]
    assert [each.stop_reason for each in generations] == ["max_tokens", None, None]
    texts = [each.take() + each.take() + "".join(each) for each in generations]
    assert texts == ["".join(lm.generate(ids(i, 1), 3 + i)) for i in range(3)]


def test_prompts_are_read_in_order_between_the_tokens_of_others(lm):
    batch = lm.batch(3)
    talker, long, short = (batch.generate(ids(i, size)) for i, size in enumerate([5, 390, 5]))
    for _ in range(20):
        batch.advance()
        if long.tokens:
            break
    assert (len(long.tokens), short.tokens) == (1, [])
    assert len(talker.tokens) >= 390 // 64


def test_a_place_is_free_once_its_generation_ends_or_is_given_up(lm):
    batch = lm.batch(3)
    cancelled, dropped, ending = (batch.generate(ids(i, 9), 2) for i in range(3))
    with pytest.raises(rabbet.Error, match="each of its 3 places") as raised:
        batch.generate([5])
    assert (raised.value.kind, batch.size, batch.free) == ("limit", 3, 0)
    batch.advance()
    cancelled.cancel()
    del dropped
    assert batch.free == 2
    with pytest.raises(rabbet.Error, match="top_p"):
        batch.generate([5], top_p=2)
    assert batch.generate([5], 0).stop_reason == "max_tokens"
    list(ending)
    ending.cancel()
    assert (batch.free, ending.take(), ending.stop_reason) == (3, "", "max_tokens")
    with pytest.raises(rabbet.Error, match="cancelled"):
        cancelled.take(), cancelled.take()
    assert finished(batch, ids(0, 9)).cached_size == 8


def test_a_callback_that_knows_its_generation_does_not_keep_it_alive(lm):
    class Client:
        def allowed(self, _):
            return EVERY_TOKEN

    batch, client = lm.batch(1), Client()
    client.generation = batch.generate([5], allowed=client.allowed)
    batch.advance()
    client = weakref.ref(client)
    gc.collect()
    assert (client(), batch.free) == (None, 1)


def test_a_conversation_is_not_computed_again(lm):
    batch, prompt = lm.batch(1), ids(0, 30)
    longer = prompt + finished(batch, prompt).tokens + ids(1, 7)
    for each, cached in (longer, 33), (longer, 40), (prompt[:10] + ids(2, 5), 10), (ids(3, 5), 0):
        generation = finished(batch, each)
        assert generation.cached_size == cached
        assert_as_alone(lm, generation, each)


def test_a_start_is_copied_from_a_busy_place(lm):
    batch, prompt = lm.batch(2), ids(0, 50)
    first = batch.generate(prompt, 9, logprobs=1)
    batch.advance()
    second = batch.generate(prompt[:40] + ids(1, 5), 4, logprobs=1)
    assert second.cached_size == 40
    assert_as_alone(lm, second, prompt[:40] + ids(1, 5))
    assert_as_alone(lm, first, prompt, 9)


def test_prompts_that_arrive_together_compute_their_common_start_once(lm):
    batch, prompts = lm.batch(4), [ids(9, 200) + ids(i, 6) for i in range(4)]
    generations = [batch.generate(prompt, 4, logprobs=1) for prompt in prompts]
    for generation, prompt in zip(generations, prompts, strict=True):
        assert_as_alone(lm, generation, prompt)
    assert [each.cached_size for each in generations] == [0, 200, 200, 200]


def test_the_oldest_cache_goes_and_not_the_one_that_shares_a_template(lm):
    batch, template = lm.batch(3), ids(9, 5)
    long, old = template + ids(0, 100), ids(1, 100)
    for prompt in old, long:
        finished(batch, prompt)
    assert [finished(batch, template + ids(i, 3)).cached_size for i in (2, 3)] == [5, 5]
    assert [finished(batch, prompt).cached_size for prompt in (long, old)] == [104, 0]


def test_turns_with_rewritten_answers_keep_to_one_place(lm):
    batch, other, talk = lm.batch(2), ids(0, 20), ids(1, 20)
    finished(batch, other)
    for turn in range(3):
        finished(batch, talk := talk + ids(turn, 9))
    assert finished(batch, other).cached_size == 19


def test_a_failure_ends_only_its_own_generation(tmp_path):
    table = np.zeros((VOCABULARY, VOCABULARY))
    table[:, ids_of("x")] = 1
    lm = rabbet.load_language_model(write_table_model(tmp_path, table), context=8)

    def gives_up(last):
        return EVERY_TOKEN if last is None else {}["key"]

    batch = lm.batch(5)
    healthy = batch.generate([5], 8)
    failures = [
        (batch.generate([5] * 6), "xxx", rabbet.Error, "context of 8 tokens is full"),
        (batch.generate([5], allowed=gives_up), "x", KeyError, "key"),
        (batch.generate([5], logit_bias={EOS: 1e300}), "", rabbet.Error, "logit of 2 is inf"),
        (batch.generate([5], allowed=lambda _: batch.advance()), "", rabbet.Error, "in use"),
    ]
    assert ("".join(healthy), batch.free) == ("x" * 8, 5)
    for generation, text, error, message in failures:
        assert not text or generation.take() == text
        for call in generation.take, generation.__next__:
            with pytest.raises(error, match=message):
                call()


def test_cancelling_ends_a_long_prompt_and_not_the_advance(folder):
    batch = rabbet.load_language_model(folder, threads=1, context=LONG).batch(2)
    long, other = batch.generate([5] * (LONG - 1)), batch.generate([6, 7], 2)
    threading.Timer(0.05, long.cancel).start()
    batch.advance(600)
    assert (batch.free, long.tokens) == (1, [])
    list(other)
    assert other.stop_reason == "max_tokens"


def test_the_timeout_is_for_a_whole_prompt_and_ends_only_its_generation(folder):
    batch = rabbet.load_language_model(folder, context=LONG, timeout=0.5).batch(2)
    long, other = batch.generate([5] * (LONG - 1)), batch.generate([6, 7], 2)
    list(other)
    with pytest.raises(rabbet.Error, match="timeout of 0.5 s") as raised:
        long.take()
    assert (raised.value.kind, other.stop_reason) == ("cancelled", "max_tokens")


def test_ctrl_c_leaves_all_as_they_were(folder):
    lm = rabbet.load_language_model(folder, threads=1, context=LONG)
    batch = lm.batch(2)
    generations = [batch.generate(ids(i, 3), None, 1, seed=i) for i in range(2)]
    press = partial(signal.pthread_kill, threading.main_thread().ident, signal.SIGINT)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.02, press).start()
            batch.advance(600)
    finally:
        signal.signal(signal.SIGINT, before)
    for i, generation in enumerate(generations):
        for _ in range(3):
            batch.advance()
        alone = lm.generate(ids(i, 3), len(generation.tokens), 1, seed=i)
        assert outcome(alone)[1] == generation.tokens


def test_other_threads_may_take_the_text(lm):
    batch = lm.batch(1)
    generation, text = batch.generate([5], 300), ""
    with ThreadPoolExecutor(1) as pool:
        work = pool.submit(batch.advance, 600)
        while not work.done():
            text += generation.take()
    assert text + generation.take() == "".join(lm.generate([5], 300))


def test_the_memory_limit_covers_the_caches_while_the_batch_lives(lm, folder):
    load = partial(rabbet.load_language_model, folder, threads=1, context=CONTEXT)
    with pytest.raises(rabbet.Error, match=f"9 places .* takes {9 * lm.cache_bytes}") as raised:
        load(memory_limit=lm.plan()["weight_bytes"] + 4 * lm.cache_bytes).batch(9)
    least = int(re.search(r"least that would do is (\d+)", str(raised.value))[1])
    tight = load(memory_limit=least)
    batch = tight.batch(9)
    with pytest.raises(rabbet.Error, match="too low"):
        tight.batch(2)
    generations = [batch.generate(ids(i, 20), 4, logprobs=1) for i in range(9)]
    for i, generation in enumerate(generations):
        assert_as_alone(lm, generation, ids(i, 20))
    del batch, generation, generations
    assert tight.batch(9).free == 9


@pytest.mark.parametrize("size", [0, -1, 10**6, 1.5])
def test_a_bad_size_fails(lm, size):
    with pytest.raises(rabbet.Error, match="size"):
        lm.batch(size)


@pytest.mark.parametrize("seconds", [-1, np.nan, "1"])
def test_bad_seconds_fail(lm, seconds):
    with pytest.raises(rabbet.Error, match="seconds"):
        lm.batch(1).advance(seconds)
