"""Tiny encoders with random weights, and their answers by NumPy and by ONNX Runtime."""

import json
import math
import string

import numpy as np
import onnx
import onnxruntime
import tokenizers
from safetensors.numpy import save_file

CONTROLS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]"]
LETTERS = [*string.ascii_lowercase, *(f"##{letter}" for letter in string.ascii_lowercase)]
PIECES = [*CONTROLS, *LETTERS, "[", "]"]
WIDTH, INNER, HEADS, LAYERS, PLACES = 16, 24, 2, 2, 60


def write_json(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))


def word_pieces():
    """Each letter is a token."""
    vocabulary = {piece: token for token, piece in enumerate(PIECES)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordPiece(vocabulary, unk_token="[UNK]"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.BertPreTokenizer()
    tokenizer.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.add_special_tokens(CONTROLS)
    return tokenizer


def write_tokenizer(folder):
    """As published ones do, it asks for padding and for cutting."""
    tokenizer = word_pieces()
    tokenizer.enable_padding(length=8)
    tokenizer.enable_truncation(8)
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))


def write_modules(folder, *modules):
    """Each is a class of sentence-transformers, and its settings."""
    listing = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for number, (name, settings) in enumerate(modules, 1):
        listing.append({"path": f"{number}_{name}", "type": f"sentence_transformers.models.{name}"})
        if settings:
            write_json(folder / f"{number}_{name}/config.json", settings)
    write_json(folder / "modules.json", listing)


def inputs_of(encoding):
    """One text, unpadded."""
    rows = encoding.ids, encoding.attention_mask, encoding.type_ids
    names = "input_ids", "attention_mask", "token_type_ids"
    return {name: np.array([row]) for name, row in zip(names, rows, strict=True)}


class Bert:
    def __init__(self, labels=0, **settings):
        self.root = "bert." if labels else ""
        self.config = {
            "model_type": "bert",
            "architectures": ["BertForSequenceClassification" if labels else "BertModel"],
            "id2label": {str(i): f"LABEL_{i}" for i in range(labels)},
            "vocab_size": len(PIECES),
            "hidden_size": WIDTH,
            "intermediate_size": INNER,
            "num_attention_heads": HEADS,
            "num_hidden_layers": LAYERS,
            "max_position_embeddings": PLACES,
            "layer_norm_eps": 1e-2,
        } | settings
        tables = {"word": len(PIECES), "position": PLACES, "token_type": 2}
        shapes = {f"embeddings.{name}_embeddings": (rows, WIDTH) for name, rows in tables.items()}
        shapes |= {"embeddings.LayerNorm": (WIDTH,), "pooler.dense": (WIDTH, WIDTH)}
        layer = {f"attention.self.{name}": (WIDTH, WIDTH) for name in ("query", "key", "value")}
        layer |= {"attention.output.dense": (WIDTH, WIDTH), "attention.output.LayerNorm": (WIDTH,)}
        layer |= {"intermediate.dense": (INNER, WIDTH), "output.dense": (WIDTH, INNER)}
        layer |= {"output.LayerNorm": (WIDTH,)}
        for i in range(LAYERS):
            shapes |= {f"encoder.layer.{i}.{name}": shape for name, shape in layer.items()}
        shapes = {self.root + name: shape for name, shape in shapes.items()}
        shapes |= {"classifier": (labels, WIDTH)} if labels else {}
        random = np.random.default_rng(0)
        self.tensors = {f"{self.root}embeddings.position_ids": np.arange(PLACES)[None]}
        for name, shape in shapes.items():
            self.tensors[f"{name}.weight"] = np.float32(random.normal(len(shape) == 1, 0.3, shape))
            if not name.endswith("_embeddings"):
                self.tensors[f"{name}.bias"] = np.float32(random.normal(0, 0.3, shape[0]))

    def write(self, folder):
        write_tokenizer(folder)
        write_json(folder / "config.json", self.config)
        save_file(self.tensors, folder / "model.safetensors")
        return folder

    def __call__(self, input_ids, attention_mask, token_type_ids):
        def tensor(name):
            return self.tensors[name if "classifier" in name else self.root + name].astype(float)

        def linear(name, x):
            return x @ tensor(f"{name}.weight").T + tensor(f"{name}.bias")

        def norm(name, x):
            deviation = np.sqrt(x.var(-1, keepdims=True) + self.config["layer_norm_eps"])
            x = (x - x.mean(-1, keepdims=True)) / deviation
            return x * tensor(f"{name}.weight") + tensor(f"{name}.bias")

        rows = {"word": input_ids, "token_type": token_type_ids}
        rows["position"] = np.arange(input_ids.shape[1])
        x = sum(tensor(f"embeddings.{name}_embeddings.weight")[i] for name, i in rows.items())
        x = norm("embeddings.LayerNorm", x)
        for layer in (f"encoder.layer.{i}" for i in range(LAYERS)):
            q, k, v = (
                linear(f"{layer}.attention.self.{name}", x).reshape(*x.shape[:2], HEADS, -1)
                for name in ("query", "key", "value")
            )
            scores = np.exp(np.einsum("bshd,bthd->bsht", q, k) / math.sqrt(WIDTH / HEADS))
            scores *= attention_mask[:, None, None]
            y = np.einsum("bsht,bthd->bshd", scores / scores.sum(-1, keepdims=True), v)
            y = linear(f"{layer}.attention.output.dense", y.reshape(x.shape))
            x = norm(f"{layer}.attention.output.LayerNorm", x + y)
            y = linear(f"{layer}.intermediate.dense", x)
            y = y * (1 + np.vectorize(math.erf)(y / math.sqrt(2))) / 2
            x = norm(f"{layer}.output.LayerNorm", x + linear(f"{layer}.output.dense", y))
        return linear("classifier", np.tanh(linear("pooler.dense", x[:, 0]))) if self.root else x

    def answer(self, *texts):
        """For one text or a pair."""
        return self(**inputs_of(word_pieces().encode(*texts)))[0]


def write_graph(path, body="last_hidden_state = Identity(x)", ids="int64[b, s]"):
    """An ONNX file in which `body` makes the output from x, the tokens' rows of a table."""
    output = body.rpartition("\n")[2].split()[0]
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": 17]>
        g ({ids} input_ids, {ids} attention_mask) => (float[] {output}) {{
            x = Gather(table, input_ids)
            {body}
        }}""")
    table = np.random.default_rng(0).normal(size=(len(PIECES), WIDTH)).astype(np.float32)
    table[0] *= 10  # Padding would widen a range.
    model.graph.initializer.append(onnx.numpy_helper.from_array(table, "table"))
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return path


def graph_answer(path, encoding):
    session = onnxruntime.InferenceSession(path)
    inputs = inputs_of(encoding)
    return session.run(None, {each.name: inputs[each.name] for each in session.get_inputs()})[0][0]


def unit_mean(vectors):
    return vectors.mean(0) / np.linalg.norm(vectors.mean(0))


def assert_near(found, expected):
    assert np.shape(found) == np.shape(expected)
    assert np.abs(np.subtract(found, expected)).max() <= 1e-4 * np.abs(expected).max()
