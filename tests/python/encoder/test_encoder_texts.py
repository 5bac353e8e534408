"""Vectors and scores of texts, and the files that decide them."""

import itertools

import numpy as np
import pytest
import rabbet
import tokenizers
from rabbet._encoder import Encoder, is_encoder
from rabbet._encoder.encoder import TooLong
from safetensors.numpy import save_file
from support.encoders import (
    PLACES,
    WIDTH,
    Bert,
    assert_near,
    graph_answer,
    unit_mean,
    word_pieces,
    write_graph,
    write_json,
    write_modules,
    write_tokenizer,
)

TEXTS = ["a cat", "b", "the quick brown fox jumps over", "a dog", "c", "ab", "z" * (PLACES - 2)]
MEAN = "Pooling", {"pooling_mode_mean_tokens": True}


def embed(path, texts=TEXTS, **options):
    encoder = Encoder(path, **options)
    assert encoder.kind == "embedding"
    return encoder.run(encoder.read(texts))


@pytest.mark.parametrize("options", [{}, {"memory_limit": "min"}])
def test_each_text_of_many_has_its_own_mean_at_unit_length(tmp_path, options):
    texts = [*TEXTS, *map("".join, itertools.product("abc", repeat=3))]
    expected = [unit_mean(Bert().answer(text)) for text in texts]
    assert_near(embed(Bert().write(tmp_path), texts, **options), expected)


def test_batches_are_few_in_shape_and_bounded_in_size(tmp_path, monkeypatch):
    write_tokenizer(tmp_path)
    encoder, shapes = Encoder(write_graph(tmp_path / "model.onnx")), []
    run = rabbet.Model.run

    def watched(model, inputs):
        shapes.append(inputs["input_ids"].shape)
        return run(model, inputs)

    monkeypatch.setattr(rabbet.Model, "run", watched)
    texts = encoder.read(["a " * length for length in range(511)])
    encoder.run(texts)
    assert len(set(shapes)) <= 30
    assert max(rows * length for rows, length in shapes) == 2048
    assert sum(rows * length for rows, length in shapes) < 1.25 * sum(len(t.ids) for t in texts)


@pytest.mark.parametrize(
    ("settings", "pool"),
    [
        ({"pooling_mode_cls_token": True}, lambda x: x[0]),
        ({"pooling_mode_lasttoken": True, "pooling_mode_max_tokens": False}, lambda x: x[-1]),
        ({"pooling_mode_mean_sqrt_len_tokens": True}, lambda x: x.mean(0) * np.sqrt(len(x))),
        ({"pooling_mode": "weightedmean"}, lambda x: sum(x[i:].sum(0) for i in range(len(x))) / 21),
        ({"pooling_mode": ["mean", "max"]}, lambda x: [*x.mean(0), *x.max(0)]),
    ],
)
def test_pooling(tmp_path, settings, pool):
    write_modules(Bert().write(tmp_path), ("Pooling", settings))
    assert_near(embed(tmp_path, ["a cat"])[0], pool(Bert().answer("a cat")))


def test_dense_and_normalize(tmp_path):
    dense = {"in_features": WIDTH, "out_features": 3, "activation_function": "torch.nn.Tanh"}
    write_modules(Bert().write(tmp_path), MEAN, ("Dense", dense), ("Normalize", None))
    weight = np.linspace(-0.2, 0.2, 3 * WIDTH, dtype=np.float32).reshape(3, WIDTH)
    bias = np.float32([0.1, 0, -0.3])
    save_file(
        {"linear.weight": weight, "linear.bias": bias}, tmp_path / "2_Dense/model.safetensors"
    )
    expected = np.tanh(weight @ Bert().answer("a cat").mean(0) + bias)
    assert_near(embed(tmp_path)[0], expected / np.linalg.norm(expected))


def test_a_default_prompt_lower_case_and_fewer_dimensions(tmp_path):
    sentences = {"prompts": {"q": "ask ", "d": "x"}, "default_prompt_name": "q", "truncate_dim": 5}
    write_json(Bert().write(tmp_path) / "config_sentence_transformers.json", sentences)
    write_json(tmp_path / "sentence_bert_config.json", {"do_lower_case": True})
    assert_near(embed(tmp_path, ["A Cat"])[0], unit_mean(Bert().answer("ask a cat"))[:5])


@pytest.mark.parametrize(
    ("modules", "message"),
    [
        ([MEAN, ("LSTM", {})], "'type' is not supported as .*LSTM"),
        ([("Pooling", {"pooling_mode": "median"})], "'pooling_mode' is not supported"),
        ([("Pooling", None)], "config.json' is missing"),
        ([("Normalize", None)], "must, pool"),
        ([MEAN, ("Normalize", {"module_input_name": "token_embeddings"})], "module_input_name"),
        ([MEAN, ("Dense", {"activation_function": "torch.nn.GELU"})], "activation_function"),
        ([MEAN, ("Dense", {"in_features": 2})], "cannot read linear.weight"),
    ],
)
def test_modules_that_are_not_understood(tmp_path, modules, message):
    write_modules(Bert().write(tmp_path), *modules)
    with pytest.raises(rabbet.Error, match=message):
        Encoder(tmp_path)


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("sentence_bert_config.json", {"query_length": 8}, "'query_length' is not supported"),
        ("sentence_bert_config.json", {"max_seq_length": "8"}, "'max_seq_length' is not"),
        ("sentence_bert_config.json", {"max_seq_length": 2}, "2 tokens is too low"),
        ("config_sentence_transformers.json", {"model_type": "SparseEncoder"}, "SparseEncoder"),
        ("modules.json", [{"type": "sentence_transformers.Transformer", "path": ".."}], "'path'"),
        ("modules.json", {}, "expected a list"),
        ("tokenizer.json", {}, "is no tokenizer"),
        ("config.json", {"model_type": "modernbert"}, "'modernbert' must be exported to ONNX"),
    ],
)
def test_files_that_are_not_understood(tmp_path, file, content, message):
    write_json(Bert().write(tmp_path) / file, content)
    with pytest.raises(rabbet.Error, match=message):
        Encoder(tmp_path)


@pytest.mark.parametrize(
    ("files", "limit"),
    [
        ({"tokenizer_config.json": {"model_max_length": 1e30}}, PLACES),
        ({"tokenizer_config.json": {"model_max_length": 20}}, 20),
        ({"sentence_bert_config.json": {"max_seq_length": 30}}, 30),
        ({"sentence_bert_config.json": {"max_seq_length": 512}}, PLACES),
        ({"config.json": Bert(model_type="roberta").config}, PLACES - 2),
    ],
)
def test_a_long_text_is_refused_unless_it_may_be_cut(tmp_path, files, limit):
    Bert().write(tmp_path)
    for name, content in files.items():
        write_json(tmp_path / name, content)
    encoder, fitting = Encoder(tmp_path), "a " * (limit - 2)
    for long in fitting + "b", fitting + "b " * 10**6:
        with pytest.raises(TooLong, match=f"takes {limit}") as raised:
            encoder.read([fitting, long])
        assert raised.value.index == 1
        first, second = encoder.run(encoder.read([fitting, long], truncate=True))
        assert_near(first, second)


def test_pairs_are_joined_and_cut_as_the_tokenizer_does(tmp_path):
    write_json(Bert(1).write(tmp_path) / "tokenizer_config.json", {"model_max_length": 10})
    encoder, tokenizer = Encoder(tmp_path), word_pieces()
    tokenizer.enable_truncation(10)
    for first, second in itertools.product(range(1, 10), range(10)):
        query, document = "abcdefghi"[:first], "rstuvwxyz"[:second]
        (found,) = encoder.read_pairs(query, [document], truncate=True)
        expected = tokenizer.encode(query, document)
        assert (list(found.ids), list(found.types)) == (expected.ids, expected.type_ids)


def test_a_text_never_gives_a_control_token(tmp_path):
    encoder = Encoder(Bert().write(tmp_path))
    assert list(encoder.read(["a [SEP]"])[0].ids).count(3) == 1

    pieces = [(piece, 0.0) for piece in ("<s>", "</s>", "<unk>")] + [(c, -5.0) for c in "▁<>/sa"]
    unigram = tokenizers.Tokenizer(tokenizers.models.Unigram(pieces, 2))
    unigram.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
    unigram.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 1), ("<s>", 0))
    unigram.add_special_tokens(["<s>", "</s>", "<unk>"])
    unigram.add_tokens(["own"])
    unigram.save(str(tmp_path / "tokenizer.json"))
    spelled, usual = Encoder(tmp_path).read(["</s>", "a?own"])
    assert list(spelled.ids) == [0, 3, 4, 6, 7, 5, 1]
    assert list(usual.ids) == unigram.encode("a?own").ids


@pytest.mark.parametrize(
    ("settings", "is_sigmoid"),
    [
        ({}, True),
        ({"sbert_ce_default_activation_function": "torch.nn.modules.linear.Identity"}, False),
        ({"sentence_transformers": {"activation_fn": "torch.nn.modules.linear.Identity"}}, False),
    ],
)
def test_scores(tmp_path, settings, is_sigmoid):
    encoder = Encoder(Bert(1, **settings).write(tmp_path))
    logits = np.array([Bert(1).answer("a query", text) for text in TEXTS[:-1]])
    assert encoder.kind == "rerank"
    found = encoder.run(encoder.read_pairs("a query", TEXTS[:-1]))
    assert_near(found, 1 / (1 + np.exp(-logits)) if is_sigmoid else logits)


def test_several_labels_are_no_score(tmp_path):
    with pytest.raises(rabbet.Error, match="3 logits for each text"):
        Encoder(Bert(3).write(tmp_path))


@pytest.mark.parametrize("ids", ["int64[b, s]", "int32[1, s]", "int64[3, 64]"])
@pytest.mark.parametrize("place", ["own.onnx", "onnx/model.onnx"])
def test_an_onnx_file_or_its_folder(tmp_path, ids, place):
    oracle = write_graph(tmp_path / "oracle.onnx")
    expected = [unit_mean(graph_answer(oracle, word_pieces().encode(text))) for text in TEXTS]
    write_tokenizer(tmp_path / "model")
    for path in write_graph(tmp_path / "model" / place, ids=ids), tmp_path / "model":
        assert is_encoder(path)
        assert_near(embed(path), expected)


def test_dynamic_quantization_sees_neither_neighbours_nor_padding(tmp_path):
    write_tokenizer(tmp_path)
    body = "q, s, z = DynamicQuantizeLinear(x)\nlast_hidden_state = DequantizeLinear(q, s, z)"
    path = write_graph(tmp_path / "model.onnx", body)
    expected = [unit_mean(graph_answer(path, word_pieces().encode(text))) for text in TEXTS]
    assert_near(embed(path), expected)


def test_a_graph_that_pools_is_not_pooled_again(tmp_path):
    write_tokenizer(tmp_path)
    body = "first = Constant<value_int = 1>()\nsentence_embedding = Gather<axis = 1>(x, first)"
    path = write_graph(tmp_path / "model.onnx", body)
    assert_near(embed(path), [graph_answer(path, word_pieces().encode(text)) for text in TEXTS])


def test_what_is_missing_is_named(tmp_path):
    path = write_graph(tmp_path / "a/b/one.onnx", "logits = Identity(x)")
    with pytest.raises(rabbet.Error, match=r"needs a tokenizer\.json beside it"):
        Encoder(path)
    write_tokenizer(path.parent)
    with pytest.raises(rabbet.Error, match="logits for each token"):
        Encoder(path)
    with pytest.raises(rabbet.Error, match="several ONNX files"):
        Encoder(write_graph(path.with_name("two.onnx")).parent)


@pytest.mark.parametrize(
    ("model_type", "name", "file", "expected"),
    [
        ("bert", "BertForMaskedLM", "model.safetensors", True),
        ("new", "GteModel", "model.onnx", True),
        ("new", "NewForSequenceClassification", "model.safetensors", True),
        ("qwen3", "Qwen3ForCausalLM", "modules.json", True),
        ("llama", "LlamaModel", "model.safetensors", False),
        ("gpt2", "GPT2LMHeadModel", "model.onnx", False),
        ("phi3", "Phi3Model", "genai_config.json", False),
    ],
)
def test_tells_encoders_from_language_models(tmp_path, model_type, name, file, expected):
    write_json(tmp_path / "config.json", {"model_type": model_type, "architectures": [name]})
    (tmp_path / file).touch()
    assert is_encoder(tmp_path) == expected
