"""Tokens and texts equal those of `tokenizers` and `sentencepiece`."""

import json
import sys
from functools import partial

import pytest
import rabbet
import sentencepiece
from gguf import TokenType
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sentencepiece import sentencepiece_model_pb2
from support import tokenizer_files as files
from support.language_models import tiny_model
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Where libraries part ways: white space, case folding, Hangul, marks, and recent characters.
EDGES = "\0\x04\x0b\x1c\x85\u180e\u2028\u3000\ufeff▁ſǅʰ'\u1100\u1161\u11a7\u11a8\u0316\u0301\u0898"
EDGES += "\u212b\ufdfa\u1c89\U00031350\U00010d40\U00011de0_Ⓐ"
PARTS = [*files.WORDS, *files.CONTROLS, *files.LITERALS, " unmerged", "<0x41>"]
PARTS += ["<|stop|>", "<|mask|>"]
PART = st.sampled_from(PARTS) | st.sampled_from(files.GAPS) | st.sampled_from(EDGES)
TEXTS = st.lists(PART | st.text(max_size=3), max_size=16).map("".join)


def sample(cases, group):
    """The first always runs."""
    first, *rest = cases
    return [first, *(pytest.param(case, marks=pytest.mark.slow(0.15, group)) for case in rest)]


@pytest.fixture
def for_all(request):
    """for_all(strategy, check) tries more examples with --all."""
    count = 300 if request.config.getoption("--all") else 40
    options = settings(
        max_examples=count, deadline=None, database=None, suppress_health_check=list(HealthCheck)
    )

    def run(strategy, check):
        @options
        @given(strategy)
        def holds(value):
            check(value)

        holds()

    return run


def narrow_model(size):
    shape = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 2}
    return tiny_model(vocab_size=size, num_hidden_layers=1, eos_token_id=None, **shape)


@pytest.fixture
def from_json(tmp_path):
    """`edit` changes the file's object, and `config` is tokenizer_config.json."""

    def load(tokenizer, edit=None, config=None, write=json.dumps):
        content = json.loads(tokenizer.to_str())
        if edit:
            edit(content)
        folder = narrow_model(tokenizer.get_vocab_size() + 4).write_folder(tmp_path)
        (folder / "tokenizer.json").write_text(write(content), "utf-8")
        (folder / "tokenizer_config.json").write_text(json.dumps(config or {}))
        return rabbet.load_language_model(folder, context=16)

    return load


@pytest.fixture
def from_gguf(tmp_path):
    def load(keys, name=None):
        def add_keys(writer):
            files.add_keys(writer, keys)
            if name:
                writer.add_name(name)

        path = narrow_model(len(keys["tokens"])).write_gguf(tmp_path / "model.gguf", add_keys)
        return rabbet.load_language_model(path, context=16)

    return load


def assert_same_tokens(lm, oracle, text):
    for special in (False, True):
        oracle.encode_special_tokens = not special
        assert lm.encode(text, special=special) == oracle.encode(text, add_special_tokens=False).ids


def assert_same(lm, oracle, text):
    assert_same_tokens(lm, oracle, text)
    ids = lm.encode(text, special=True)
    assert lm.decode(ids) == oracle.decode(ids, skip_special_tokens=False)


@pytest.mark.parametrize("rule", sample(files.SPLITTERS, "rules"))
def test_byte_level(rule, from_json, from_gguf, for_all):
    oracle = files.byte_level(rule)
    both = from_json(oracle), from_gguf(files.byte_level_keys(oracle, rule))
    for_all(TEXTS, lambda text: [assert_same(lm, oracle, text) for lm in both])


@pytest.mark.parametrize("form", sample(files.MARKED_FORMS, "forms"))
def test_sentencepiece_as_json(form, from_json, for_all):
    oracle = files.marked(form)
    for_all(TEXTS, partial(assert_same, from_json(oracle), oracle))


@pytest.mark.slow
@pytest.mark.parametrize("unknown", [{}, {"fuse_unk": False}, {"unk_token": None}])
def test_characters_without_a_token(unknown, from_json, for_all):
    oracle = files.marked("llama2", byte_fallback=False, **unknown)
    for_all(TEXTS, partial(assert_same, from_json(oracle), oracle))


TRAININGS = {
    "llama2": {},
    "gemma3": {"add_dummy_prefix": False, "user_defined_symbols": [*files.LITERALS, "▁▁"]},
    "literals": {"user_defined_symbols": files.LITERALS, "split_by_whitespace": False},
    "no bytes": {"byte_fallback": False, "vocab_size": 200},
    "trimmed": {"remove_extra_whitespaces": True},
}


def assert_as_sentencepiece(lm, oracle, text):
    ids = oracle.encode(text)
    assert lm.encode(text) == ids
    if oracle.unk_id() not in ids and "▁" not in text:
        assert lm.decode(ids) == oracle.decode(ids)


@pytest.mark.parametrize("name", sample(TRAININGS, "trainings"))
def test_sentencepiece_as_gguf(name, from_gguf, for_all):
    oracle = files.sentencepiece_model(**TRAININGS[name])
    lm = from_gguf(files.sentencepiece_keys(oracle, **TRAININGS[name]))
    for_all(TEXTS, partial(assert_as_sentencepiece, lm, oracle))


@pytest.mark.slow
def test_tied_scores_and_unused_tokens(from_gguf, for_all):
    proto = sentencepiece_model_pb2.ModelProto()
    proto.ParseFromString(files.sentencepiece_model().serialized_model_proto())
    for i, piece in enumerate(proto.pieces):
        piece.score = i % 3
        if piece.type == piece.NORMAL and len(piece.piece) > 1 and i % 4 == 0:
            piece.type = piece.UNUSED
    oracle = sentencepiece.SentencePieceProcessor(model_proto=proto.SerializeToString())
    lm = from_gguf(files.sentencepiece_keys(oracle))
    for_all(TEXTS, partial(assert_as_sentencepiece, lm, oracle))


@pytest.mark.slow(1 / 3)
def test_smollm2(hub, from_json, from_gguf, for_all):
    oracle = Tokenizer.from_file(str(hub(SMOLLM2, "tokenizer.json")))
    both = from_json(oracle), from_gguf(files.byte_level_keys(oracle, "smollm"))
    texts = st.lists(TEXTS, max_size=2).map("<|im_end|>".join)
    for_all(texts, lambda text: [assert_same(lm, oracle, text) for lm in both])


@pytest.mark.all_only
@pytest.mark.parametrize("rule", ["smollm", "qwen2", "gpt-4o"])
def test_every_character(rule, from_gguf):
    """With a token for each pair of bytes, any other split gives other tokens."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    merges = [pair for own in "aA1." for b in alphabet for pair in ((own, b), (b, own))]
    merges = list(dict.fromkeys(merges))
    tokens = alphabet + ["".join(pair) for pair in merges]
    oracle = files.byte_level(rule)
    oracle.model = models.BPE({token: i for i, token in enumerate(tokens)}, merges)
    oracle = Tokenizer.from_str(json.dumps(json.loads(oracle.to_str()) | {"added_tokens": []}))
    lm = from_gguf(files.byte_level_keys(oracle, rule))
    # The planes between are empty.
    points = [*range(0xD800), *range(0xE000, 0x34000), *range(0xE0000, 0xE1000), sys.maxunicode]
    for first in range(0, len(points), 1000):
        text = "".join(f"a{c}A{c}1{c}.{c}\u0334 " for c in map(chr, points[first : first + 1000]))
        assert lm.encode(text) == oracle.encode(text).ids


@pytest.mark.slow
@pytest.mark.parametrize("form", ["NFC", "NFD", "NFKC", "NFKD"])
def test_normal_forms(form, from_json, for_all):
    oracle = files.byte_level("gpt-2")
    oracle.normalizer = getattr(normalizers, form)()
    marks = st.text(st.characters(categories=["Mn", "Mc", "Lm"]) | st.sampled_from(EDGES + "ae가"))
    for_all(TEXTS | marks, partial(assert_same, from_json(oracle), oracle))


BEHAVIORS = ["isolated", "removed", "contiguous", "merged_with_previous", "merged_with_next"]
PATTERNS = [r"\s", r"a*", r"(?=e)|\d{2}", r"^.|$", r"[^(\s|[.,!?…])]+", r"\P{L}\x41?|\u00e9+?"]


@pytest.mark.slow(0.2)
@pytest.mark.parametrize("invert", [False, True])
@pytest.mark.parametrize("behavior", BEHAVIORS)
def test_splits(behavior, invert, from_json, for_all):
    pairs = []
    for pattern in PATTERNS:
        oracle = files.byte_level("gpt-2")
        steps = [files.split([pattern], behavior, invert), pre_tokenizers.Digits(False)]
        oracle.pre_tokenizer = pre_tokenizers.Sequence([*steps, files.to_bytes(False, invert)])
        pairs.append((from_json(oracle), oracle))
    for_all(TEXTS, lambda text: [assert_same(*pair, text) for pair in pairs])


@pytest.mark.parametrize("form", sample(["llama2", "mistral", "gemma3"], "added"))
def test_the_settings_of_added_tokens(form, from_json, for_all):
    oracle = files.marked(form)
    oracle.add_tokens(
        [
            AddedToken("hello", single_word=True, normalized=False),
            AddedToken("123", lstrip=True, normalized=False),
            AddedToken("world", normalized=True),
            AddedToken("end", normalized=False),
            AddedToken("\t", rstrip=True, normalized=False),
            AddedToken("<|stop|>", rstrip=True, special=True),
            AddedToken("<|mask|>", lstrip=True, rstrip=True, normalized=True, special=True),
        ]
    )
    for_all(TEXTS, partial(assert_same_tokens, from_json(oracle), oracle))


def test_any_tokens_decode_as_in_tokenizers(from_json, for_all):
    oracle = files.byte_level("gpt-2")
    lm = from_json(oracle)
    ids = st.lists(st.integers(0, 255) | st.integers(0, oracle.get_vocab_size() + 3))

    def check(ids):
        assert lm.decode(ids) == oracle.decode(ids, skip_special_tokens=False)

    for_all(ids, check)


def test_stray_bytes_decode_as_in_sentencepiece(from_gguf, for_all):
    oracle = files.sentencepiece_model(add_dummy_prefix=False)
    lm = from_gguf(files.sentencepiece_keys(oracle, add_dummy_prefix=False))

    def check(ids):
        assert lm.decode(ids) == oracle.decode(ids)

    for_all(st.lists(st.integers(3, len(oracle) - 1)), check)


TEXT = "Hello  world, it's 2024<|end|> été\n\n\n🙂"


@pytest.mark.parametrize("decoder", [decoders.Metaspace(prepend_scheme="first"), None])
def test_other_decoders(decoder, from_json):
    oracle = files.marked("mistral")
    oracle.decoder = decoder
    assert_same(from_json(oracle), oracle, TEXT)


def test_other_spellings_of_the_file(from_json):
    def edit(content):
        model = content["model"]
        model["merges"] = ["#version: 0.2", *map(" ".join, model["merges"])]
        del model["type"], model["ignore_merges"]
        content["pre_tokenizer"] = {
            "type": "Metaspace",
            "replacement": "▁",
            "add_prefix_space": True,
        }

    def write(content):
        return "\ufeff" + json.dumps(content, sort_keys=True, indent=1, ensure_ascii=False)

    oracle = files.marked("always")
    assert_same(from_json(oracle, edit, write=write), oracle, TEXT)


def test_what_a_gguf_may_hold_to_no_effect(from_gguf):
    oracle = files.byte_level("gpt-2")
    keys = files.byte_level_keys(oracle, "gpt-2")
    keys |= {"add_space_prefix": True, "merges": ["H 2", "no thing", *keys["merges"]]}
    assert_same(from_gguf(keys), oracle, TEXT)


def test_tokens_that_only_the_configuration_adds(from_json):
    oracle = files.byte_level("gpt-2")
    added = {oracle.get_vocab_size(): {"content": "<|late|>", "special": True}}
    lm = from_json(oracle, config={"added_tokens_decoder": added})
    oracle.add_special_tokens(["<|late|>"])
    assert_same(lm, oracle, "a<|late|>b")


def test_no_merge_or_whole_word_gives_a_control_token(from_json):
    model = models.BPE({"a": 0, "b": 1, "ab": 2}, [("a", "b")], ignore_merges=True)
    tokenizer = Tokenizer(model)
    tokenizer.add_special_tokens(["ab"])
    lm = from_json(tokenizer)
    assert (lm.encode("ab"), lm.encode("ab", special=True)) == ([0, 1], [2])


def test_a_literal_token_is_not_read_as_bytes(from_json, from_gguf):
    tokenizer = files.byte_level("gpt-2")
    tokenizer.add_tokens(["café"])
    for lm in from_json(tokenizer), from_gguf(files.byte_level_keys(tokenizer, "gpt-2")):
        assert lm.decode(lm.encode("un café")) == "un café"


def test_control_tokens_in_a_sentencepiece_gguf(from_gguf):
    oracle = files.sentencepiece_model(control_symbols=["<|end|>"])
    keys = files.sentencepiece_keys(oracle)
    start = [1, *oracle.encode(" a"), oracle.piece_to_id("<|end|>")]
    for name, rest in ("Mistral", "\n b"), ("Phi-3.5 Mini", "b"):
        assert from_gguf(keys, name).encode("<s> a<|end|>\n b", special=True) == [
            *start,
            *oracle.encode(rest),
        ]


def assert_prompt_prefix(lm, prefix):
    assert lm.generate("a").prompt_size == len(prefix) + len(lm.encode("a"))
    # A prompt that spells the prefix out does not get it again.
    spelled = lm.decode(prefix) + "<|end|>"
    assert lm.generate(spelled, special=True).prompt_size == len(prefix) + 1


def test_what_goes_in_front_of_a_prompt(from_json, from_gguf):
    marked, plain = files.marked("llama2"), files.byte_level("gpt-2")
    bos = plain.token_to_id("<s>")
    assert_prompt_prefix(from_json(marked), [1])
    assert_prompt_prefix(from_json(marked, config={"add_bos_token": False, "bos_token": "<s>"}), [])
    assert_prompt_prefix(from_json(plain, config={"bos_token": "<s>"}), [])
    config = {"add_bos_token": True, "bos_token": {"content": "<s>"}}
    assert_prompt_prefix(from_json(plain, config=config), [bos])
    for rule, adds, prefix in [
        ("gpt-2", None, []),
        ("gpt-2", True, [bos]),
        ("llama-bpe", None, [bos]),
        ("llama-bpe", False, []),
    ]:
        keys = files.byte_level_keys(plain, rule) | {"bos_token_id": bos, "add_bos_token": adds}
        assert_prompt_prefix(from_gguf(keys), prefix)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("model.type", "Unigram", "Unigram"),
        ("model.dropout", 0.1, "dropout"),
        ("model.end_of_word_suffix", "</w>", "end_of_word_suffix"),
        ("model.unheard_of", True, "unheard_of"),
        ("model.merges", ["a nothing"], "needs a token 'nothing'"),
        ("model.merges", [["a"]], "not two tokens"),
        ("model.vocab", {"a": 2**30}, "ids up to"),
        ("model.vocab", {"a": 0, "b": 0}, "both token 0"),
        ("model.vocab", {"a": -1}, "has the id '-1'"),
        ("normalizer", {"type": "Lowercase"}, "Lowercase"),
        ("normalizer", {"type": "Sequence", "normalizers": [{"type": "NFC"}] * 99}, "steps"),
        ("pre_tokenizer", {"type": "Whitespace"}, "Whitespace"),
        ("pre_tokenizer", {"type": "Metaspace", "replacement": "_", "prepend_scheme": "x"}, "'x'"),
        ("decoder", {"type": "WordPiece"}, "WordPiece"),
        ("decoder", {"type": "Strip", "content": " ", "start": 1, "stop": 0}, "Strip"),
        ("post_processor", {"type": "BertProcessing"}, "BertProcessing"),
    ],
)
def test_a_json_that_is_not_understood(path, value, message, from_json):
    def edit(content):
        outer, _, key = path.rpartition(".")
        (content[outer] if outer else content)[key] = value

    with pytest.raises(rabbet.Error, match=message):
        from_json(files.byte_level("gpt-2"), edit)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "t5"}, "'t5'"),
        ({"pre": "falcon"}, "'falcon'"),
        ({"pre": "default"}, "'default'"),
        ({"pre": None}, "no splitting rule"),
        ({"model": "llama", "pre": None}, "scores"),
        ({"token_type": [int(TokenType.NORMAL)]}, "token_type"),
        ({"merges": None}, "merges"),
        ({"merges": ["ab"]}, "not two tokens"),
        ({"add_bos_token": True}, "bos_token_id"),
        ({"add_bos_token": True, "bos_token_id": 10**6}, "bos_token_id"),
        ({"normalizer.lowercase": True}, "lowercase"),
    ],
)
def test_a_gguf_that_is_not_understood(change, message, from_gguf):
    with pytest.raises(rabbet.Error, match=message):
        from_gguf(files.byte_level_keys(files.byte_level("gpt-2"), "gpt-2") | change)


def splitting_by(pattern):
    tokenizer = files.byte_level("gpt-2")
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence([files.split([pattern]), files.to_bytes()])
    return tokenizer


@pytest.mark.parametrize(
    "pattern", [r"\h", r"\w", r"\p{Han}", r"(a)\1", "a{1,3}+", "[a&&b]", "(?m:.)", "(?i:ss)"]
)
def test_a_pattern_that_pcre2_would_read_otherwise(pattern, from_json):
    with pytest.raises(rabbet.Error, match="in the pattern .* is not supported"):
        from_json(splitting_by(pattern))


@pytest.mark.parametrize("pattern", [r"(a+)+\s", r"a*\s|a", r"(?=a*)."])
def test_a_pattern_that_is_not_linear(pattern, from_json):
    with pytest.raises(rabbet.Error, match="too much work"):
        from_json(splitting_by(pattern)).encode("a" * 20_000)


def test_a_repeated_group_outgrows_the_stack_of_compiled_patterns(from_json):
    oracle = splitting_by("(?:ab|c)+")
    assert_same(from_json(oracle), oracle, "abc" * 5000)


def test_steps_that_multiply_a_text(from_json):
    tokenizer = Tokenizer(models.BPE({"a": 0}, []))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Replace(Regex("a"), "aaaa")] * 30)
    with pytest.raises(rabbet.Error, match="times as long"):
        from_json(tokenizer).encode("a")


# A quadratic step would take hours on each.
MEGABYTES = {
    "no spaces": lambda: ("".join(filter(str.isalpha, "".join(files.corpus()))) * 200)[: 10**6],
    "spaces": lambda: " " * 10**6 + "a",
    "digits": lambda: "1" * 10**6,
    "a letter": lambda: "a" * 10**6,
    "a capital": lambda: "A" * 10**6,
    "marks": lambda: "a" + "\u0301\u0316" * 250_000,
}


def megabyte_case(rule, name):
    quick = (rule, name) == ("qwen2", "a letter")
    return pytest.param(rule, name, marks=() if quick else pytest.mark.all_only)


@pytest.mark.parametrize(
    ("rule", "name"),
    [
        megabyte_case(rule, name)
        for rule in ("smollm", "qwen2", "gpt-4o", "sentencepiece")
        for name in MEGABYTES
    ],
)
def test_a_megabyte(rule, name, from_gguf):
    text = MEGABYTES[name]()
    if rule == "sentencepiece":
        oracle = files.sentencepiece_model()
        assert from_gguf(files.sentencepiece_keys(oracle)).encode(text) == oracle.encode(text)
    else:
        oracle = files.byte_level(rule)
        lm = from_gguf(files.byte_level_keys(oracle, rule))
        assert lm.encode(text) == oracle.encode(text).ids
