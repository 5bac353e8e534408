"""Tiny chat models for the server's tests: one that babbles, and one that follows scripts."""

import json

from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers

from support.language_models import tiny_model
from support.scripted_models import EOS, llama_tokenizer, write_script_model

CONTROLS = ["<|turn|>", "<|begin|>", "<|end|>"]  # The last is the stop token.
STOP = 2
VOCABULARY = 271
_MERGES = ['{ "', '" :', '" ,', '" }', "Ġ Ġ", "Ċ ĠĠ", 'Ġ "', "a b", "ab c", "1 2", "] }", "t r"]

_TAGS = "<call>{{ call.function | tojson }}</call>"
CALL_FORMS = {
    "tags": _TAGS,
    "control": "<|begin|>{{ call.function.name }}:{{ call.function.arguments | tojson }}",
    "bare": "{{ call.function | tojson }}",
}


def template(turn, end, call=_TAGS):
    """A variable `cue` ends the prompt."""
    return (
        "{% if tools %}TURNtools {{ tools | tojson }}END{% endif %}"
        "{% for message in messages %}"
        "{% if message.content == 'refuse' %}{{ raise_exception('not that') }}{% endif %}"
        "TURN{{ message.role }}\n{{ message.content }}"
        "{% for call in message.tool_calls or [] %}CALL{% endfor %}END"
        "{% endfor %}"
        "{% if add_generation_prompt %}TURNassistant\n{{ cue }}{% endif %}"
    ).replace("TURN", turn).replace("END", end).replace("CALL", call)  # fmt: skip


def byte_tokenizer():
    merges = [tuple(merge.split()) for merge in _MERGES]
    pieces = [*CONTROLS, *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    tokenizer = Tokenizer(models.BPE({piece: id for id, piece in enumerate(pieces)}, merges))
    tokenizer.add_special_tokens(CONTROLS)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def babbler(**settings):
    return tiny_model(vocab_size=VOCABULARY, **settings)


def write_babbler(folder, chat_template=None, **settings):
    babbler(**settings).write_folder(folder, tokenizer=byte_tokenizer())
    return _with_template(folder, chat_template)


def write_scripted(folder, scripts):
    """After the cue `#name#`, it says the pieces of scripts[name]. No piece may come twice."""
    scripts = [[f"#{name}#", *pieces] for name, pieces in scripts.items()]
    tokenizer = llama_tokenizer()
    tokenizer.add_tokens(
        [AddedToken(piece, normalized=False) for each in scripts for piece in each]
    )
    ids = [[*map(tokenizer.token_to_id, script), EOS] for script in scripts]
    write_script_model(folder, *ids)
    tokenizer.save(str(folder / "tokenizer.json"))
    return _with_template(folder, template("<s>", "</s>"))


def _with_template(folder, chat_template):
    if chat_template:
        (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": chat_template}))
    return folder
