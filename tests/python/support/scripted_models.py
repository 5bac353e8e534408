"""Language models that say what a test wants: their logits depend on the last token alone."""

from itertools import pairwise
from string import ascii_lowercase

import numpy as np
from tokenizers import Tokenizer, decoders, models, normalizers, processors

from support.language_models import tiny_model

CONTROLS = ["<unk>", "<s>", "</s>"]
WORDS = [f"▁{letter}" for letter in "abcdef"]
PIECES = [*CONTROLS, *(f"<0x{byte:02X}>" for byte in range(256)), "▁", *ascii_lowercase, *WORDS]
BOS, EOS = PIECES.index("<s>"), PIECES.index("</s>")
VOCABULARY = 320  # More than the tokenizer has.


def llama_tokenizer():
    """It puts a space in front of a text and asks for a BOS, and falls back on bytes."""
    vocabulary = {piece: id for id, piece in enumerate(PIECES)}
    merges = [tuple(word) for word in WORDS]
    tokenizer = Tokenizer(models.BPE(vocabulary, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.add_special_tokens(CONTROLS)
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")]
    )
    tokenizer.post_processor = processors.TemplateProcessing(
        "<s> $A", special_tokens=[("<s>", BOS)]
    )
    steps = decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()
    tokenizer.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=1)])
    return tokenizer


def ids_of(*pieces):
    """Each is a piece of the vocabulary, an id, or bytes that stand for a token each."""
    ids = []
    for piece in pieces:
        if isinstance(piece, bytes):
            ids += [len(CONTROLS) + byte for byte in piece]
        else:
            ids.append(PIECES.index(piece) if isinstance(piece, str) else piece)
    return ids


def write_table_model(folder, table):
    """A model whose logits after token t are table[t]. The table is broadcast."""
    model = tiny_model(
        vocab_size=VOCABULARY,
        hidden_size=VOCABULARY,
        num_hidden_layers=1,
        head_dim=8,
        intermediate_size=8,
        rms_norm_eps=1e-12,
    )
    weights = model.stored
    for name in "self_attn.o_proj", "mlp.down_proj":
        weights[f"model.layers.0.{name}.weight"][:] = 0
    weights["model.embed_tokens.weight"][:] = np.eye(VOCABULARY)
    weights["model.norm.weight"][:] = VOCABULARY**-0.5
    weights["lm_head.weight"].T[:] = table
    return model.write_folder(folder, tokenizer=llama_tokenizer())


def write_script_model(folder, *scripts):
    """In each list of ids, a token is followed by the next. Any other is followed by EOS."""
    table = np.zeros((VOCABULARY, VOCABULARY))
    table[:, EOS] = 1
    for script in scripts:
        for token, following in pairwise(script):
            table[token, following] = 2
    return write_table_model(folder, table)


def endless_model():
    """Random weights, so that every earlier token counts, and no stop token."""
    return tiny_model(vocab_size=VOCABULARY, eos_token_id=None)


def write_endless_model(folder):
    return endless_model().write_folder(folder, tokenizer=llama_tokenizer())
