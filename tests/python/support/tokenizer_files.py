"""Small tokenizers in the form of each family's, and the GGUF keys that llama.cpp's converter
writes for them."""

import io
import json
import random
from functools import cache

import sentencepiece
from gguf import TokenType
from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
from tokenizers import normalizers as norm
from tokenizers import pre_tokenizers as pre

SAMPLE = """the The THE then there other hello Hello world don't DON'T we'll it's I'm they've
a aa aaa aaaa ab abab 0 1 11 12 123 2024 3.14 ٣٤ ½ . ... , !? // <s s> <| |> end
é e\u0301 été naïve Straße Привет 中文 日本語 한국어 नमस्ते 🙂 👍🏽"""
WORDS = SAMPLE.split()
GAPS = [" "] * 8 + ["", "", "  ", "    ", "\n", "\n\n", "\r\n", "\t", " \n", "\xa0"]
CONTROLS = ["<s>", "</s>", "<|end|>"]
LITERALS = ["<think>", "<think>ing", "\n\n\n"]

CONTRACTION = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
SPACES = r"\s*[\r\n]+|\s+(?!\S)|\s+"
LEAD = r"[^\r\n\p{L}\p{N}]?"
SIGNS = r" ?[^\s\p{L}\p{N}]+"
UPPER, LOWER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
CASED = [f"{LEAD}{UPPER}*{LOWER}+", f"{LEAD}{UPPER}+{LOWER}*"]
LLAMA3 = [CONTRACTION, LEAD + r"\p{L}+", r"\p{N}{1,3}", SIGNS + r"[\r\n]*", SPACES]
QWEN2 = [CONTRACTION, LEAD + r"\p{L}+", r"\p{N}", SIGNS + r"[\r\n]*", SPACES]
TEKKEN = [*CASED, r"\p{N}", SIGNS + r"[\r\n/]*", SPACES]
GPT4O = [*(f"{word}{CONTRACTION}?" for word in CASED), r"\p{N}{1,3}", SIGNS + r"[\r\n/]*", SPACES]
CODER = [r"[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"]


def split(alternatives, behavior="isolated", invert=False):
    return pre.Split(Regex("|".join(alternatives)), behavior, invert)


def to_bytes(use_regex=False, add_prefix_space=False):
    return pre.ByteLevel(add_prefix_space=add_prefix_space, use_regex=use_regex)


# By their names in GGUF.
SPLITTERS = {
    "gpt-2": [to_bytes(use_regex=True)],
    "smollm": [pre.Digits(individual_digits=True), to_bytes(use_regex=True)],
    "llama-bpe": [split(LLAMA3), to_bytes()],
    "dbrx": [split(LLAMA3, "removed", invert=True), to_bytes()],
    "qwen2": [split(QWEN2), to_bytes()],
    "tekken": [split(TEKKEN), to_bytes()],
    "gpt-4o": [split(GPT4O, "removed", invert=True), to_bytes()],
    "deepseek-coder": [*(split([p]) for p in CODER), pre.Digits(True), to_bytes()],
}
MARK = norm.Replace(" ", "▁")
# The normalizer and the pre-tokenizer of SentencePiece models in a tokenizer.json.
MARKED_FORMS = {
    "llama2": (norm.Sequence([norm.Prepend("▁"), MARK]), None),
    "mistral": (None, pre.Metaspace(prepend_scheme="first", split=False)),
    "always": (None, pre.Metaspace(prepend_scheme="always", split=True)),
    "never": (None, pre.Metaspace(prepend_scheme="never", split=True)),
    "gemma3": (MARK, pre.Split(" ", "merged_with_previous")),
}


@cache
def corpus():
    rng = random.Random(0)
    return ["".join(rng.choice(WORDS) + rng.choice(GAPS) for _ in range(8)) for _ in range(300)]


def with_added_tokens(tokenizer):
    tokenizer.add_special_tokens(CONTROLS)
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in LITERALS])
    return tokenizer


@cache
def byte_level_model():
    """Its merges cross every boundary, so that a wrong split gives other tokens."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = to_bytes()
    alphabet = pre.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=1000, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(corpus(), trainer)
    model = json.loads(tokenizer.to_str())["model"]
    # No merge leads to this one.
    vocabulary = model["vocab"] | {"Ġunmerged": len(model["vocab"])}
    return vocabulary, [tuple(pair) for pair in model["merges"]]


def byte_level(rule):
    whole_words = rule in ("llama-bpe", "tekken")
    tokenizer = Tokenizer(models.BPE(*byte_level_model(), ignore_merges=whole_words))
    tokenizer.normalizer = norm.NFC() if rule == "qwen2" else None
    tokenizer.pre_tokenizer = pre.Sequence(SPLITTERS[rule])
    tokenizer.decoder = decoders.ByteLevel()
    return with_added_tokens(tokenizer)


def sentencepiece_model(**settings):
    llama = {
        "model_type": "bpe",
        "vocab_size": 500,
        "byte_fallback": True,
        "normalization_rule_name": "identity",
        "remove_extra_whitespaces": False,
        "allow_whitespace_only_pieces": True,
        "character_coverage": 0.99,
    }
    file = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(corpus()),
        model_writer=file,
        minloglevel=2,
        num_threads=1,
        **llama | settings,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=file.getvalue())


@cache
def marked_model():
    """A SentencePiece model as merges: every pair that spells a token, in the tokens' order."""
    model = sentencepiece_model()
    vocabulary = {model.id_to_piece(i): i for i in range(len(model))}
    cuts = [(token[:n], token[n:]) for token in vocabulary for n in range(1, len(token))]
    cuts = [pair for pair in cuts if "".join(pair) not in CONTROLS]
    return vocabulary, [pair for pair in cuts if all(half in vocabulary for half in pair)]


def marked(form, **settings):
    settings = {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True} | settings
    tokenizer = Tokenizer(models.BPE(*marked_model(), **settings))
    tokenizer.normalizer, tokenizer.pre_tokenizer = MARKED_FORMS[form]
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    strip = [] if form in ("gemma3", "never") else [decoders.Strip(" ", left=1)]
    tokenizer.decoder = decoders.Sequence(steps + strip)
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return with_added_tokens(tokenizer)


def byte_level_keys(tokenizer, rule):
    """The keys under tokenizer.ggml."""
    added = tokenizer.get_added_tokens_decoder()
    kinds = {
        i: TokenType.CONTROL if t.special else TokenType.USER_DEFINED for i, t in added.items()
    }
    ids = range(tokenizer.get_vocab_size())
    return {
        "model": "gpt2",
        "pre": rule,
        "tokens": [tokenizer.id_to_token(i) for i in ids],
        "token_type": [int(kinds.get(i, TokenType.NORMAL)) for i in ids],
        "merges": [" ".join(pair) for pair in json.loads(tokenizer.to_str())["model"]["merges"]],
    }


def sentencepiece_keys(model, **settings):
    """`settings` are those that it was trained with."""
    literals = settings.get("user_defined_symbols", [])

    def kind(i):
        kinds = {
            TokenType.UNKNOWN: model.is_unknown(i),
            TokenType.CONTROL: model.is_control(i),
            TokenType.UNUSED: model.is_unused(i),
            TokenType.BYTE: model.is_byte(i),
            TokenType.USER_DEFINED: model.id_to_piece(i) in literals,
        }
        return int(next((kind for kind, holds in kinds.items() if holds), TokenType.NORMAL))

    ids = range(len(model))
    return {
        "model": "llama",
        "pre": "default",
        "tokens": [model.id_to_piece(i) for i in ids],
        "scores": [model.get_score(i) for i in ids],
        "token_type": [kind(i) for i in ids],
        "add_space_prefix": settings.get("add_dummy_prefix", True),
        "remove_extra_whitespaces": settings.get("remove_extra_whitespaces", False),
    }


def add_keys(writer, keys):
    """Leaves out those that are None."""
    adders = {
        str: writer.add_string,
        bool: writer.add_bool,
        int: writer.add_uint32,
        list: writer.add_array,
    }
    for name, value in keys.items():
        if value is not None:
            adders[type(value)](f"tokenizer.ggml.{name}", value)
