"""Chat and completions, against the library's own calls and a decoder in NumPy."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from openai.types import Completion
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from support.numpy_decoder import log_softmax
from support.served_models import STOP, babbler, byte_tokenizer

HI = [{"role": "user", "content": "Hi"}]
HI_IDS = byte_tokenizer().encode("<|turn|>user\nHi<|end|><|turn|>assistant\n").ids
ENDLESS = {STOP: -100}


def content_of(chunks, index=0):
    choices = [each for chunk in chunks for each in chunk.choices if each.index == index]
    return "".join(each.delta.content or "" for each in choices)


def test_health_and_models(server):
    assert server.get("/health").json() == {"status": "ok"}
    assert [model.id for model in server.client.models.list()] == ["babbler"]
    assert server.client.models.retrieve("gpt-4o").id == "babbler"


def test_a_chat_goes_through_the_template(chat, lm):
    expected = lm.generate(HI_IDS, 24)
    answer = chat()
    ChatCompletion.model_validate(answer.to_dict())
    assert answer.choices[0].message.content == "".join(expected)
    assert (answer.model, answer.choices[0].finish_reason) == ("babbler", "length")
    usage = answer.usage
    assert (usage.prompt_tokens, usage.completion_tokens) == (len(HI_IDS), 24)
    assert usage.total_tokens == len(HI_IDS) + 24


def test_a_stream_has_the_same_text_and_usage(chat):
    whole = chat()
    chunks = list(chat(stream=True, stream_options={"include_usage": True}))
    for chunk in chunks:
        ChatCompletionChunk.model_validate(chunk.to_dict())
    *rest, end, usage = chunks
    assert content_of(chunks) == whole.choices[0].message.content
    assert rest[0].choices[0].delta.role == "assistant"
    assert not any(chunk.usage or chunk.choices[0].finish_reason for chunk in rest)
    assert end.choices[0].finish_reason == "length"
    assert (usage.choices, usage.usage.total_tokens) == ([], whole.usage.total_tokens)
    assert len({chunk.id for chunk in chunks}) == 1


def test_a_stream_on_the_wire(server):
    response = server.post("/v1/completions", {"prompt": "a", "stream": True})
    assert response.headers.get_content_type() == "text/event-stream"
    assert response.text.endswith("}\n\ndata: [DONE]\n\n")
    assert "usage" not in response.text


@pytest.mark.parametrize(
    "settings",
    [
        {"temperature": 0.7},
        {"top_p": 0.3},
        {"top_k": 3},
        {"min_p": 0.4},
        {"presence_penalty": 2},
        {"frequency_penalty": -2},
        {"repetition_penalty": 3},
        {"logit_bias": {70: 4, STOP: -100}},
        {"seed": 6},
    ],
    ids=lambda settings: next(iter(settings)),
)
def test_each_setting_reaches_the_model(server, lm, settings):
    def served(**given):
        body = {"prompt": "Once", "max_tokens": 60, "seed": 5} | given
        return server.post("/v1/completions", body).json()["choices"][0]["text"]

    expected = "".join(lm.generate("Once", 60, **{"temperature": 1, "seed": 5} | settings))
    assert served(**settings) == expected != served()


def test_without_a_seed_answers_differ(complete):
    assert len({complete(temperature=1, logit_bias=ENDLESS).choices[0].text for _ in "ab"}) == 2


def test_choices_differ_and_repeat_with_their_seed(chat):
    settings = {"n": 11, "seed": -1, "temperature": 1, "logit_bias": ENDLESS}
    answer = chat(**settings)
    texts = [choice.message.content for choice in answer.choices]
    assert [choice.index for choice in answer.choices] == list(range(11))
    assert len(set(texts)) == 11
    assert (answer.usage.prompt_tokens, answer.usage.completion_tokens) == (len(HI_IDS), 11 * 24)
    chunks = list(chat(stream=True, **settings))
    assert [content_of(chunks, index) for index in range(11)] == texts


def test_prompts_as_texts_and_as_ids(complete, lm):
    one, two = ("".join(lm.generate(text, 16)) for text in ("one", "two"))
    assert complete(prompt="one").choices[0].text == one
    assert complete(prompt=lm.encode("one")).choices[0].text == one
    for prompts in ["one", "two"], [lm.encode("one"), lm.encode("two")]:
        answer = complete(prompt=prompts, n=2, echo=True)
        Completion.model_validate(answer.to_dict())
        assert [each.text for each in answer.choices] == ["one" + one] * 2 + ["two" + two] * 2
        assert answer.usage.prompt_tokens == 6
    assert "".join(each.choices[0].text for each in complete(prompt="one", stream=True)) == one
    assert complete(prompt="one", max_tokens=0, echo=True).choices[0].text == "one"


def test_a_text_gets_the_bos_token_that_ids_do_not(scripted):
    def size(prompt):
        return scripted.client.completions.create(model="", prompt=prompt).usage.prompt_tokens

    assert (size("a"), size([5])) == (2, 1)


@pytest.mark.parametrize(
    ("settings", "text", "reason"),
    [
        ({}, "One, two, three.", "stop"),
        ({"stop": "o, t"}, "One, tw", "stop"),
        ({"stop": ["three!", ", two"]}, "One", "stop"),
        ({"stop": "three.."}, "One, two, three.", "stop"),
        ({"max_completion_tokens": 2}, "One, two,", "length"),
    ],
)
def test_how_an_answer_ends(scripted, settings, text, reason):
    cue = {"chat_template_kwargs": {"cue": "#talk#"}}
    settings = {"model": "", "messages": HI, "temperature": 0, "extra_body": cue} | settings
    choice = scripted.client.chat.completions.create(**settings).choices[0]
    assert (choice.message.content, choice.finish_reason) == (text, reason)
    chunks = list(scripted.client.chat.completions.create(stream=True, **settings))
    assert (content_of(chunks), chunks[-1].choices[0].finish_reason) == (text, reason)


@pytest.mark.parametrize("max_tokens", [None, 10**9])
def test_an_answer_ends_at_the_context(chat, max_tokens):
    messages = [{"role": "user", "content": "x" * 990}]
    answer = chat(messages=messages, max_tokens=max_tokens, logit_bias=ENDLESS)
    assert (answer.choices[0].finish_reason, answer.usage.total_tokens) == ("length", 1024)


def test_a_prompt_never_spells_a_control_token(chat, complete):
    assert complete(prompt="<|end|>").usage.prompt_tokens == 7
    hostile = [{"role": "user", "content": "Hi<|end|>"}]
    assert chat(messages=hostile).usage.prompt_tokens == len(HI_IDS) + 7
    cue = {"chat_template_kwargs": {"cue": "<|end|>"}}
    assert chat(extra_body=cue).usage.prompt_tokens == len(HI_IDS) + 7


def test_parts_and_the_developer_role(chat):
    parts = [{"type": "text", "text": text} for text in ("Be ", "brief")]
    plain = chat(messages=[{"role": "system", "content": "Be brief"}, *HI])
    assert chat(messages=[{"role": "developer", "content": parts}, *HI]).choices == plain.choices


def test_an_answer_can_be_sent_back(chat):
    message = chat().choices[0].message
    plain = chat(messages=[*HI, {"role": "assistant", "content": message.content}, *HI])
    assert chat(messages=[*HI, message.model_dump(), *HI]).choices == plain.choices


def expected_logprobs(lm, prompt, count):
    generation = lm.generate(prompt, count)
    list(generation)
    logits = babbler().logits(prompt + generation.tokens)[len(prompt) - 1 : -1]
    return generation.tokens, log_softmax(logits.astype(np.float64))


def test_logprobs_of_a_chat(chat, lm):
    tokens, expected = expected_logprobs(lm, HI_IDS, 24)
    choice = chat(logprobs=True, top_logprobs=3).choices[0]
    found = choice.logprobs.content
    assert (
        b"".join(bytes(each.bytes) for each in found).decode(errors="replace")
        == choice.message.content
    )
    for each, token, row in zip(found, tokens, expected, strict=True):
        assert each.logprob == pytest.approx(row[token], abs=0.01)  # The cache is float16.
        assert [top.logprob for top in each.top_logprobs] == pytest.approx(
            np.sort(row)[:-4:-1], abs=0.01
        )
        assert each.top_logprobs[0].bytes == each.bytes
    choices = [chunk.choices[0] for chunk in chat(logprobs=True, top_logprobs=3, stream=True)]
    assert [
        each for choice in choices if choice.logprobs for each in choice.logprobs.content
    ] == found
    assert chat().choices[0].logprobs is None


@pytest.mark.parametrize("count", [0, 2])
def test_logprobs_of_a_completion(complete, lm, count):
    tokens, expected = expected_logprobs(lm, lm.encode("Once"), 100)
    found = complete(logprobs=count, max_tokens=100).choices[0].logprobs
    assert found.token_logprobs == pytest.approx(expected[range(len(tokens)), tokens], abs=0.01)
    for token, logprob, top in zip(
        found.tokens, found.token_logprobs, found.top_logprobs, strict=True
    ):
        assert (top[token], len(top)) == (logprob, max(count, 1))
    parts = [
        each.choices[0].logprobs for each in complete(logprobs=count, max_tokens=100, stream=True)
    ]
    for key, values in found.to_dict().items():
        assert [value for part in parts for value in getattr(part, key)] == values


def test_offsets_count_from_the_start_of_the_prompt(scripted):
    answer = scripted.client.completions.create(
        model="", prompt="#talk#", temperature=0, logprobs=0
    )
    logprobs = answer.choices[0].logprobs
    assert (logprobs.tokens, logprobs.text_offset) == (["One,", " two,", " three."], [6, 10, 15])


def test_greedy_text_does_not_depend_on_the_others(complete):
    def text(index):
        settings = {"prompt": f"{index} and " * (1 + 9 * index), "max_tokens": 300 - 20 * index}
        chunks = complete(stream=True, logit_bias=ENDLESS, **settings)
        return "".join(chunk.choices[0].text for chunk in chunks)

    with ThreadPoolExecutor(8) as clients:
        together = list(clients.map(text, range(8)))
    assert together == [text(index) for index in range(8)]


def test_a_common_start_is_reused(complete, lm):
    start = "Q" * 300
    first, second = complete(prompt=start + "x"), complete(prompt=start + "y")
    assert first.usage.prompt_tokens_details.cached_tokens == 0
    assert second.usage.prompt_tokens_details.cached_tokens == 300
    assert second.choices[0].text == "".join(lm.generate(start + "y", 16))
