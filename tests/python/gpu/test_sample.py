"""The choice of a token, by each device's kernel and by the formula that the CPU runs."""

import json
import subprocess
from itertools import product

import numpy as np
import pytest
import rabbet
from support.backends import DEVICES
from support.exported_models import Genai
from support.language_models import tiny_model
from support.needs import need_tool

# How far float32 may move a sum of probabilities.
ROUNDING = 1e-5
RULES = [
    *product([0, 1e-42, 0.3, 1, 50], [0], [1], [0]),
    *product([0.7, 2], [1, 2, 40, 1000, 10**6], [1], [0]),
    *product([0.7, 2], [0, 40], [0, 0.3, 0.95], [0, 0.05]),
    (1, 0, 1, 0.2),
    (1, 0, 1, 1),
]


class Table(Genai):
    """Its logits are a row of a table, whatever numbers that holds."""

    def __init__(self, table):
        model = tiny_model(num_hidden_layers=1, num_key_value_heads=4)
        model.config |= {"vocab_size": table.shape[1]}
        super().__init__(model)
        self.table = np.float32(table)

    def model_bytes(self):
        qkv = np.zeros((3, len(self.table), self.size * self.heads), np.float32)
        self.attend(0, *(self.Gather(x, self.ids) for x in qkv))
        return self.build(self.Gather(self.table, self.ids, outputs=["logits"]), *self.presents)


def rows_of_logits(size):
    rng = np.random.default_rng(size)
    wide, flat, ties, masked, clustered = rng.normal(0, 4, (5, size))
    masked[rng.permutation(size)[3:]] = -np.inf
    clustered[-20:] += 12
    wide[rng.permutation(size)[: size // 2]] = -3e38
    return np.float32([wide, flat / 40, ties.round(), masked, clustered, np.full(size, -7)])


def inputs_for(rows, sampling):
    """One sequence holds each token once, and `rows` choose among them."""
    tokens = max(rows) + 1
    cache = np.zeros((1, 4, tokens + 1, 16), np.float32)
    inputs = {"input_ids": [range(tokens)], "position": [0], "slots": [0], "rows": rows}
    floats = {"sampling": np.float32(sampling), "past.0.key": cache, "past.0.value": cache}
    return {name: np.array(x) for name, x in inputs.items()} | floats


def cases_for(table, rules=RULES):
    rows, settings = zip(*product(range(len(table)), rules), strict=True)
    draws = np.random.default_rng(0).random(len(rows))
    draws[::7], draws[3::7] = 0, 1 - 2**-24
    return inputs_for(rows, np.column_stack([settings, draws]))


def right_tokens(logits, temperature, top_k, top_p, min_p, draw):
    if temperature == 0:
        return [logits.argmax()]
    logits = np.float64(logits)
    ranked = np.sort(logits)[::-1]
    if 0 < top_k < len(ranked):
        ranked = ranked[ranked >= ranked[int(top_k) - 1]]
    weights, ranked_weights = (np.exp((x - ranked[0]) / temperature) for x in (logits, ranked))
    shares = ranked_weights.cumsum() / ranked_weights.sum()
    found = []
    for p in np.clip([top_p - ROUNDING, top_p + ROUNDING], 0, 1) if top_p < 1 else [np.inf]:
        floor = ranked[:-1][shares[:-1] >= p].max(initial=ranked[-1])
        kept = np.where((logits >= floor) & (weights >= min_p), weights, 0)
        kept /= kept.sum()
        near = abs(kept.cumsum() - kept / 2 - draw) <= kept / 2 + 3 * ROUNDING
        found.extend(np.flatnonzero(near & (kept > 0)))
    return found


def expect_right_tokens(table, inputs, tokens):
    for row, settings, token in zip(inputs["rows"], inputs["sampling"], tokens, strict=True):
        assert token in right_tokens(table[row], *np.float64(settings)), (row, settings)


def load(table, folder, backend):
    Table(table).write(folder)
    return rabbet.load(folder, backend, threads=1).signature("batch_f32")


SIZES = [5000, *(pytest.param(size, marks=pytest.mark.all_only) for size in (1, 97, 50257, 2**18))]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("backend", ["cpu", *DEVICES])
def test_tokens_follow_the_rules(backend, size, tmp_path):
    table = rows_of_logits(size)
    odd = np.zeros((3, size))
    odd[0, -1], odd[1, size // 2], odd[2] = np.nan, np.inf, -np.inf
    model = load(np.vstack([table, odd]), tmp_path, backend)
    inputs = cases_for(np.vstack([table, odd]), RULES if size < 10**5 else RULES[::4])
    tokens, plain = model.run(inputs)["tokens"], inputs["rows"] < len(table)
    assert set(tokens[~plain]) == {-1}
    expect_right_tokens(table, {x: inputs[x][plain] for x in ("rows", "sampling")}, tokens[plain])
    assert list(model.run(inputs)["tokens"]) == list(tokens)


def run_arguments(folder, inputs):
    for name, array in inputs.items():
        np.save(folder / f"{name}.npy", array)
    return [folder, "--signature", "batch_f32", *(f"{x}={folder / x}.npy" for x in inputs)]


@pytest.mark.all_only
def test_has_no_races_or_stray_accesses(tmp_path, command, monkeypatch):
    need_tool("oclgrind")
    monkeypatch.setenv("RABBET_CACHE_DIR", str(tmp_path / "cache"))
    table = rows_of_logits(1100)[4:5]
    Table(table).write(tmp_path)
    inputs = cases_for(table, [(0, 0, 1, 0), (1, 0, 1, 0), (2, 30, 0.9, 0.01)])
    arguments = ["run", *run_arguments(tmp_path, inputs), "--backend", "opencl", "-o", "out.npz"]
    oclgrind = ["oclgrind", "--data-races", "--log", "log"]
    subprocess.run([*oclgrind, command, *arguments], cwd=tmp_path, check=True)
    assert (tmp_path / "log").read_text()[:2000] == ""
    expect_right_tokens(table, inputs, np.load(tmp_path / "out.npz")["tokens"])


@pytest.mark.all_only
@pytest.mark.parametrize("size", [50257, 2**17])
def test_nvrtc_compiles_it(size, idle_cuda, cli, tmp_path):
    table = rows_of_logits(size)[:1]
    Table(table).write(tmp_path)
    arguments = run_arguments(tmp_path, cases_for(table, RULES[:1]))
    done = cli("plan", *arguments, "--backend", "cuda", "--json", env=idle_cuda)
    steps = json.loads(done.stdout)["steps"]
    assert [step["backend"] for step in steps if step["kind"] == "sample"] == ["cuda:0"]
