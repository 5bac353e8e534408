"""A tiny Llama in the ONNX forms of onnxruntime-genai's builder and of optimum."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper

from support import numpy_decoder
from support.onnx_builder import Graph

LOWEST = float(np.finfo(np.float32).min)
MICROSOFT = {"domain": "com.microsoft"}


class Exporter(Graph):
    """All but attention, which a subclass writes. `model` is a `TinyModel`."""

    def __init__(self, model, position_ids):
        super().__init__(18)
        self.config, self.weights = model.config, model.weights
        self.heads = self.config["num_attention_heads"]
        self.groups = self.config["num_key_value_heads"]
        self.size = self.config["hidden_size"] // self.heads
        self.ids = self.input("input_ids", ["batch", "tokens"], np.int64)
        self.mask = self.input("attention_mask", ["batch", "total"], np.int64)
        self.positions = position_ids and self.input("position_ids", ["batch", "tokens"], np.int64)
        self.presents = []

    def cache_names(self, layer, kind, size):
        self.presents.append(f"present.{layer}.{kind}")
        shape = ["batch", self.groups, "past", size]
        return self.input(f"past_key_values.{layer}.{kind}", shape), self.presents[-1]

    def tables(self, length):
        frequencies, amplitude = numpy_decoder.rotary_of(self.config, 0, length)
        angles = np.outer(np.arange(length), frequencies)
        return [np.float32(amplitude * turn(angles)) for turn in (np.cos, np.sin)]

    def project(self, x, name):
        return self.MatMul(x, self.weights[f"{name}.weight"].T.copy())

    def norm(self, x, name):
        gain, epsilon = self.weights[f"{name}.weight"], self.config["rms_norm_eps"]
        return self.SimplifiedLayerNormalization(x, gain, epsilon=epsilon)

    def model_bytes(self):
        x = self.Gather(self.weights["model.embed_tokens.weight"], self.ids)
        for layer in range(self.config["num_hidden_layers"]):
            name = f"model.layers.{layer}"
            h = self.norm(x, f"{name}.input_layernorm")
            qkv = [self.project(h, f"{name}.self_attn.{kind}_proj") for kind in "qkv"]
            x = self.Add(x, self.project(self.attend(layer, *qkv), f"{name}.self_attn.o_proj"))
            h = self.norm(x, f"{name}.post_attention_layernorm")
            gate, up = (self.project(h, f"{name}.mlp.{kind}_proj") for kind in ("gate", "up"))
            h = self.Mul(self.Mul(gate, self.Sigmoid(gate)), up)
            x = self.Add(x, self.project(h, f"{name}.mlp.down_proj"))
        scaled = self.project(self.Mul(self.norm(x, "model.norm"), 2.0), "lm_head")
        return self.build(self.Div(scaled, 2.0, outputs=["logits"]), *self.presents)


class Genai(Exporter):
    more_settings = ()

    def __init__(self, model, position_ids=False):
        super().__init__(model, position_ids)
        lengths = self.Sub(self.ReduceSum(self.mask, [1], keepdims=0), [1])
        total = self.Gather(self.Shape(self.mask), 1)
        self.lengths = [self.Cast(x, to=TensorProto.INT32) for x in (lengths, total)]
        self.angles = self.tables(self.config["max_position_embeddings"])
        if short := self.config.get("original_max_position_embeddings"):
            self.angles = self.If(
                self.Greater(total, short),
                then_branch=constants_graph("long", self.angles),
                else_branch=constants_graph("short", self.tables(short)),
                outputs=2,
            )

    def attend(self, layer, q, k, v):
        settings = {"num_heads": self.heads, "kv_num_heads": self.groups} | MICROSOFT
        settings.update(self.more_settings)
        if window := numpy_decoder.window_of(self.config, layer):
            settings |= {"local_window_size": window, "sliding_window_cache": 1}
        if self.positions:
            q, k = (
                self.RotaryEmbedding(x, self.positions, *self.angles, **MICROSOFT) for x in (q, k)
            )
            qkv, angles = [q, k, v], []
        else:
            qkv, angles = [self.Concat(q, k, v, axis=-1), None, None], self.angles
            settings["do_rotary"] = 1
        pasts, presents = zip(
            *(self.cache_names(layer, kind, "size") for kind in ("key", "value")), strict=True
        )
        return self.GroupQueryAttention(
            *qkv, *pasts, *self.lengths, *angles, outputs=[f"y{layer}", *presents], **settings
        )[0]

    def write(self, folder):
        decoder = {"filename": "graph.onnx", "head_size": self.size}
        model = {
            "type": self.config["model_type"],
            "vocab_size": self.config["vocab_size"],
            "context_length": self.config["max_position_embeddings"],
            "eos_token_id": [2, 5],
            "decoder": decoder,
        }
        (folder / "genai_config.json").write_text(json.dumps({"model": model}))
        graph = onnx.load_from_string(self.model_bytes())
        onnx.save(
            graph, folder / "graph.onnx", save_as_external_data=True, location="graph.onnx.data"
        )
        return folder / "graph.onnx"


def constants_graph(name, arrays):
    tensors = {f"{name}{i}": onnx.numpy_helper.from_array(x) for i, x in enumerate(arrays)}
    nodes = [helper.make_node("Constant", [], [key], value=x) for key, x in tensors.items()]
    outputs = [helper.make_tensor_value_info(key, TensorProto.FLOAT, None) for key in tensors]
    return helper.make_graph(nodes, name, [], outputs)


class Optimum(Exporter):
    """As scaled_dot_product_attention is traced."""

    def __init__(self, model, position_ids=True):
        super().__init__(model, position_ids)
        past = self.Gather(self.Shape("past_key_values.0.key"), 2)
        self.total = self.Add(past, self.Gather(self.Shape(self.ids), 1))
        self.places = self.Range(past, self.total, 1)
        self.back = self.Sub(self.Unsqueeze(self.places, [1]), self.Range(0, self.total, 1))

    def seen(self, layer):
        is_token = self.Unsqueeze(self.Cast(self.mask, to=TensorProto.BOOL), [1, 2])
        seen = self.And(self.GreaterOrEqual(self.back, 0), is_token)
        window = numpy_decoder.window_of(self.config, layer)
        return self.And(seen, self.Less(self.back, window)) if window else seen

    def position_ids(self):
        return self.positions or self.Unsqueeze(self.places, [0])

    def cos_and_sin(self):
        frequencies = np.float32(numpy_decoder.rotary_of(self.config, 0, 1)[0])
        ids = self.Cast(self.Unsqueeze(self.position_ids(), [2]), to=TensorProto.FLOAT)
        half = self.MatMul(ids, frequencies[None])
        angles = self.Concat(half, half, axis=-1)
        return self.Cos(angles), self.Sin(angles)

    def turned(self, x):
        cos, sin = (self.Unsqueeze(table, [1]) for table in self.cos_and_sin())
        a, b = self.Split(x, axis=-1, num_outputs=2, outputs=2)
        return self.Add(self.Mul(x, cos), self.Mul(self.Concat(self.Neg(b), a, axis=-1), sin))

    def repeated(self, x):
        spread = self.Expand(self.Unsqueeze(x, [2]), [1, 1, self.heads // self.groups, 1, 1])
        return self.Reshape(spread, [0, self.heads, -1, self.size])

    def columns(self, k):
        return self.Transpose(k, perm=[0, 1, 3, 2])

    def scores(self, layer, q, columns):
        product = self.MatMul(*(self.Mul(x, self.size**-0.25) for x in (q, columns)))
        return self.Add(product, self.Where(self.seen(layer), [0.0], [-np.inf]))

    def softmax(self, scores):
        weights = self.Softmax(scores)
        return self.Where(self.IsNaN(weights), [0.0], weights)

    def joined(self, layer, kind, rows):
        past, present = self.cache_names(layer, kind, self.size)
        return self.repeated(self.Concat(past, rows, axis=-2, outputs=[present]))

    def attend(self, layer, *qkv):
        swap = {"perm": [0, 2, 1, 3]}
        q, k, v = (self.Transpose(self.Reshape(x, [0, 0, -1, self.size]), **swap) for x in qkv)
        k, v = self.joined(layer, "key", self.turned(k)), self.joined(layer, "value", v)
        weights = self.softmax(self.scores(layer, self.turned(q), self.columns(k)))
        return self.Reshape(self.Transpose(self.MatMul(weights, v), **swap), [0, 0, -1])

    def write(self, folder, name="model.onnx"):
        (folder / "config.json").write_text(json.dumps(self.config))
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(self.model_bytes())
        return folder / name


class Dynamo(Optimum):
    def columns(self, k):
        shape = self.Shape(k)
        flat = self.Reshape(k, self.Concat([-1], self.Shape(k, start=2), axis=0))
        return self.Reshape(self.Transpose(flat, perm=[0, 2, 1]), self.Gather(shape, [0, 1, 3, 2]))


class Eager(Optimum):
    """As older versions of transformers wrote it, with rotary tables cut to the total length."""

    def angle_rows(self, table):
        cut = self.Slice(table, [0], self.Unsqueeze(self.total, [0]))
        return self.Gather(cut, self.position_ids())

    def cos_and_sin(self):
        tables = self.tables(self.config["max_position_embeddings"])
        return [self.angle_rows(np.tile(table, 2)) for table in tables]

    def scores(self, layer, q, columns):
        product = self.Div(self.MatMul(q, columns), self.size**0.5)
        return self.Max(self.Add(product, self.Where(self.seen(layer), 0.0, LOWEST)), LOWEST)

    def softmax(self, scores):
        return self.Softmax(scores)


class Merged(Optimum):
    """One If chooses between a graph with a past and one without; here they are alike."""

    def model_bytes(self):
        model = onnx.load_from_string(super().model_bytes())
        graph, names = model.graph, [output.name for output in model.graph.output]
        branch = helper.make_graph(graph.node, "branch", [], graph.output)
        choice = helper.make_node(
            "If", ["use_cache_branch"], names, then_branch=branch, else_branch=branch
        )
        del graph.node[:]
        graph.node.append(choice)
        graph.input.append(helper.make_tensor_value_info("use_cache_branch", TensorProto.BOOL, [1]))
        return model.SerializeToString()

    def write(self, folder):
        return super().write(folder, "onnx/decoder_model_merged.onnx")


WINDOWED = {"sliding_window": 5, "layer_types": ["sliding_attention", "full_attention"]}
FORMS = {
    "genai": (Genai, False),
    "genai with positions": (Genai, True),
    "optimum": (Optimum, True),
    "optimum without positions": (Optimum, False),
    "optimum by dynamo": (Dynamo, True),
    "optimum, eager": (Eager, True),
    "optimum, merged": (Merged, True),
}
