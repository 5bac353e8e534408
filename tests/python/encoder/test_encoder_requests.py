"""/v1/embeddings and /v1/rerank, over loopback."""

import numpy as np
import pytest
import tokenizers
from rabbet._encoder import Encoder
from rabbet._serve import encoders
from rabbet._serve.fields import Field
from support.encoders import PIECES, PLACES, Bert, assert_near, graph_answer, unit_mean, word_pieces
from support.needs import need_package
from support.servers import serving

TEXTS = ["a cat", "the quick brown fox", "b", "a cat"]
LONG = "a " * PLACES


@pytest.fixture(scope="module")
def embedder(tmp_path_factory):
    with serving(Bert().write(tmp_path_factory.mktemp("embedder"))) as server:
        yield server


@pytest.fixture(scope="module")
def reranker(tmp_path_factory):
    with serving(Bert(1).write(tmp_path_factory.mktemp("reranker"))) as server:
        yield server


def vectors(server, given, **fields):
    answer = server.client.embeddings.create(model="any", input=given, **fields)
    assert [each.index for each in answer.data] == list(range(len(answer.data)))
    return np.array([each.embedding for each in answer.data])


def test_every_form_of_input_and_output(embedder):
    expected = [unit_mean(Bert().answer(text)) for text in TEXTS]
    ids = [word_pieces().encode(text).ids for text in TEXTS]
    found = vectors(embedder, TEXTS)  # The client asks for base64.
    assert_near(found, expected)
    assert np.array_equal(vectors(embedder, TEXTS, encoding_format="float", user="u"), found)
    assert np.array_equal(vectors(embedder, ids), found)
    for one in TEXTS[0], ids[0]:
        assert_near(vectors(embedder, one), expected[:1])
    usage = embedder.client.embeddings.create(model="any", input=TEXTS).usage
    assert usage.prompt_tokens == usage.total_tokens == sum(map(len, ids))


def test_fewer_dimensions_have_unit_length(embedder):
    expected = unit_mean(Bert().answer("a cat")[:, :5])
    assert_near(vectors(embedder, "a cat", dimensions=5)[0], expected)


def test_cuts_when_asked(embedder, reranker):
    found = vectors(embedder, LONG, extra_body={"truncate": True})
    assert_near(found[0], unit_mean(Bert().answer(LONG[4:])))
    body = {"query": "a", "documents": [LONG], "truncation": True}
    assert reranker.post("/v1/rerank", body).json()["usage"]["total_tokens"] == PLACES


def test_rerank(reranker):
    scores = [1 / (1 + np.exp(-Bert(1).answer("cats", text)[0])) for text in TEXTS]
    order = sorted(range(len(TEXTS)), key=lambda i: -scores[i])
    body = {"model": "any", "query": "cats", "documents": [{"text": TEXTS[0]}, *TEXTS[1:]]}
    results = reranker.post("/v1/rerank", body | {"top_n": 99}).json()["results"]
    assert [list(each) for each in results] == [["index", "relevance_score"]] * len(TEXTS)
    assert [each["index"] for each in results] == order
    assert_near([each["relevance_score"] for each in results], [scores[i] for i in order])
    best = reranker.post("/v1/rerank", body | {"top_n": 2, "return_documents": True}).json()
    assert [each["document"] for each in best["results"]] == [{"text": TEXTS[i]} for i in order[:2]]


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        *(({"input": given}, "input") for given in (None, "", [], 5, {}, LONG, ["a"] * 2049)),
        *(({"input": ["a", given]}, "input[1]") for given in ("", None, [1], LONG)),
        *(({"input": [[1], given]}, "input[1]") for given in ("a", [], [1] * (PLACES + 1))),
        *(({"input": [1, given]}, "input[1]") for given in (-1, len(PIECES), 2**70, True, 1.5)),
        *(({"dimensions": given}, "dimensions") for given in (0, 17, "4")),
        ({"encoding_format": "int8"}, "encoding_format"),
        ({"truncate": "END"}, "truncate"),
        ({"normalize": False}, "normalize"),
    ],
)
def test_a_bad_request_for_embeddings(embedder, fields, param):
    response = embedder.post("/v1/embeddings", {"input": "a"} | fields)
    assert (response.status, response.error["param"]) == (400, param)


@pytest.mark.parametrize(
    ("fields", "param"),
    [
        *(({"query": given}, "query") for given in (None, "", ["a"], LONG)),
        *(({"documents": given}, "documents") for given in (None, [], "a", [""] * 10_001)),
        *(({"documents": ["a", given]}, "documents[1]") for given in (None, 1, LONG[6:])),
        ({"documents": [{"image": "a"}]}, "documents[0].text"),
        ({"documents": [{"text": "a", "title": "b"}]}, "documents[0].title"),
        ({"top_n": 0}, "top_n"),
        ({"rank_fields": ["a"]}, "rank_fields"),
    ],
)
def test_a_bad_request_to_rerank(reranker, fields, param):
    response = reranker.post("/v1/rerank", {"query": "a", "documents": ["b"]} | fields)
    assert (response.status, response.error["param"]) == (400, param)


def test_the_work_ends_between_batches_once_the_client_has_gone(tmp_path):
    encoder, checks = Encoder(Bert().write(tmp_path)), list(range(5))  # Four are for tokenizing.
    with pytest.raises(IndexError, match="pop from empty"):
        encoders.embeddings(encoder, Field({"input": ["a"] * 64}), checks.pop)


SENTENCES = ["How many people live in Berlin?", "Ünïcode 北京 🙂", "Berlin has 3.5M people. " * 20]


def peer(name, task="AutoModel"):
    need_package("transformers")
    import transformers

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = getattr(transformers, task).from_pretrained(name).requires_grad_(False)
    return lambda *texts: model(**tokenizer(*texts, return_tensors="pt"))[0][0].numpy()


@pytest.mark.all_only
def test_an_export_from_the_hub(hub):
    name = "Xenova/all-MiniLM-L6-v2"
    tokenizer = tokenizers.Tokenizer.from_file(str(hub(name, "tokenizer.json")))
    tokenizer.no_padding()
    tokenizer.no_truncation()
    graph = hub(name, "onnx/model.onnx")
    expected = [unit_mean(graph_answer(graph, tokenizer.encode(text))) for text in SENTENCES]
    with serving(name) as server:
        assert_near(vectors(server, SENTENCES), expected)


@pytest.mark.all_only
@pytest.mark.parametrize("name", ["sentence-transformers/all-MiniLM-L6-v2", "intfloat/e5-small-v2"])
def test_safetensors_from_the_hub(hub, name):
    hub(name, "config.json")
    with serving(name) as server:
        assert_near(vectors(server, SENTENCES), list(map(unit_mean, map(peer(name), SENTENCES))))


@pytest.mark.all_only
def test_a_cross_encoder_from_the_hub(hub):
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    hub(name, "config.json")
    score = peer(name, "AutoModelForSequenceClassification")
    with serving(name) as server:
        answer = server.post("/v1/rerank", {"query": SENTENCES[0], "documents": SENTENCES}).json()
    found = {each["index"]: each["relevance_score"] for each in answer["results"]}
    assert_near([found[i] for i in range(3)], [score(SENTENCES[0], text)[0] for text in SENTENCES])
