"""What is measured on which models. Each suite yields tables."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from bench import (
    changing_race,
    changing_rows,
    graphs,
    growth,
    language,
    language_files,
    models,
    pacing,
    probes,
    quantizer,
    quantizer_language,
    scaling,
    serve,
    training,
    training_language,
)
from bench.operators import suite as operators
from bench.race import Effort, Failed, Timings, difference, race
from bench.runtimes import (
    DROP_INS,
    OPENVINO_DEFAULT,
    PEERS,
    RABBET,
    RABBET_BF16,
    RABBET_MIN,
    Runtime,
)
from bench.table import MIB, Ratio, Row, Table

FULL = Effort(sets=2, turns=15, seconds=5)
BRIEF = Effort(sets=1, turns=15, seconds=4)  # For models that take up to seconds a run.
PATIENT = Effort(sets=2, turns=15, seconds=90)  # For slow models with a narrow lead.
QUICK = Effort(sets=1, turns=5, seconds=1)

Results = dict[Runtime, Timings]


@dataclass
class Choice:
    """What the user asked for, and what went wrong with it."""

    threads: list[int]
    peers: list[str]
    only: list[str] | None
    quick: bool
    failures: list[str] = field(default_factory=list)

    def each(self, names: Iterable[str], measure: Callable[[str], Any]) -> dict[str, Any]:
        """Measures the chosen models. One that is absent or fails is left out, with a notice."""
        results = {}
        for name in names:
            if self.only and name not in self.only:
                continue
            print(f"measuring {name}", file=sys.stderr)
            try:
                results[name] = measure(name)
            except (models.Unavailable, Failed) as error:
                print(f"left out {name}: {error}", file=sys.stderr)
                if isinstance(error, Failed):
                    self.failures.append(name)
        return results

    def race(self, runtimes: Sequence[Runtime], threads: int, effort: Effort, name: str) -> Results:
        timings = race(runtimes, name, threads, QUICK if self.quick else effort)
        return dict(zip(runtimes, timings, strict=True))

    def races(
        self, names: Iterable[str], peers: Sequence[str], threads: int, effort: Effort = FULL
    ) -> dict[str, Results]:
        runtimes = [RABBET, *(PEERS[peer] for peer in peers if peer in self.peers)]
        return self.each(names, partial(self.race, runtimes, threads, effort))


def _latency(title: str, threads: int, races: dict[str, Results]) -> Table:
    table = Table(f"{title}: latency on {threads} thread{'s' * (threads > 1)}")
    for name, results in races.items():
        ours, *peers = results.values()
        row: Row = {f"{runtime.title} ms": timings.ms for runtime, timings in results.items()}
        if peers:
            row["speed-up"] = Ratio(min(ours.speedup_over(peer) for peer in peers))
            row["difference"] = difference(ours.outputs, peers[0].outputs)
        table.rows[name] = row
    return table


def _start(title: str, races: dict[str, Results]) -> Iterator[Table]:
    first = Table(f"{title}: load to first result")
    grown = Table(f"{title}: growth of the process")
    for name, results in races.items():
        ours, *peers = results.values()
        first.rows[name] = {f"{r.title} ms": t.first_ms for r, t in results.items()}
        grown.rows[name] = {f"{r.title} MiB": t.growth_bytes / MIB for r, t in results.items()}
        if peers:
            first.rows[name]["speed-up"] = Ratio(min(p.first_ms for p in peers) / ours.first_ms)
            leanest = min(peer.growth_bytes for peer in peers)
            grown.rows[name]["of the leanest peer's"] = Ratio(ours.growth_bytes / leanest)
    yield from (first, grown)


def _share_of_peak(threads: int, races: dict[str, Results]) -> Table:
    from bench import flops

    peak = threads * probes.peak_gflops(min(races, key=lambda name: races[name][RABBET].ms))
    table = Table(f"Zoo: share of the measured peak of {peak:.0f} GFLOP/s")
    for name, results in races.items():
        work = flops.gflop(name)
        shares = {f"{r.title} %": Ratio(1e5 * work / t.ms / peak) for r, t in results.items()}
        table.rows[name] = {"GFLOP": work, **shares}
    return table


def _compare(
    title: str, names: Iterable[str], peers: Sequence[str], effort: Effort, choice: Choice
) -> Iterator[Table]:
    for threads in choice.threads:
        yield _latency(title, threads, choice.races(names, peers, threads, effort))


def _zoo(choice: Choice) -> Iterator[Table]:
    races = {}
    for threads in choice.threads:
        races[threads] = choice.races(models.ZOO, ["onnxruntime", "openvino"], threads)
        yield _latency("Zoo", threads, races[threads])
    if fewest := races[min(races)]:
        yield from _start("Zoo", fewest)
        try:
            yield _share_of_peak(min(races), fewest)
        except ImportError as error:
            print(f"left out the share of peak: {error}", file=sys.stderr)


def _bf16(choice: Choice) -> Iterator[Table]:
    runtimes = [RABBET, RABBET_BF16] + [OPENVINO_DEFAULT] * ("openvino" in choice.peers)
    for threads in choice.threads:
        table = Table(f"Zoo in bfloat16: latency on {threads} thread{'s' * (threads > 1)}")
        races = choice.each(models.ZOO, partial(choice.race, runtimes, threads, FULL))
        for name, results in races.items():
            exact, ours, *peers = results.values()
            row: Row = {f"{runtime.title} ms": timings.ms for runtime, timings in results.items()}
            row["over float32"] = Ratio(ours.speedup_over(exact))
            if peers:
                row["speed-up"] = Ratio(ours.speedup_over(peers[0]))
            for runtime in runtimes[1:]:
                row[f"{runtime.title} error"] = difference(results[runtime].outputs, exact.outputs)
            table.rows[name] = row
        yield table


def _scaling(choice: Choice) -> Iterator[Table]:
    counts = sorted(set(choice.threads))
    measure = partial(scaling.network, counts=counts, effort=QUICK if choice.quick else FULL)
    table = Table("Zoo: more threads", choice.each(models.ZOO, measure))
    if table.rows:
        table.rows["multiply-adds alone"] = {**probes.apart(scaling.multiply_adds, counts)}
    yield table


def _real(choice: Choice) -> Iterator[Table]:
    threads = min(choice.threads)
    races = choice.races(models.PUBLISHED | models.EXPORTED, ["onnxruntime"], threads, BRIEF)
    table = _latency("Published and exported models", threads, races)
    for name, share in choice.each(races, partial(probes.apart, probes.plain_share)).items():
        table.rows[name]["% on the plain evaluator"] = 100 * share
    yield table


def _forests(choice: Choice) -> Iterator[Table]:
    races = choice.races(models.FORESTS, ["onnxruntime"], 1, BRIEF)
    yield _latency("Trees, by the number of rows", 1, races)
    yield from _start("Trees", {name: race for name, race in races.items() if name.endswith("_1")})


def _drop_in(choice: Choice) -> Iterator[Table]:
    for way, names in ("tensors", models.TFLITE_TINY), ("a signature", models.WITH_SIGNATURES):
        runtimes = DROP_INS[way][: 1 + ("litert" in choice.peers)]
        races = choice.each(names, partial(choice.race, runtimes, 1, FULL))
        yield _latency(f"Tiny models through LiteRT's interface, by {way}", 1, races)


def _shapes(choice: Choice) -> Iterator[Table]:
    probe = partial(probes.new_shapes, count=200 if choice.quick else 1000)
    yield Table("New shapes", choice.each(["minilm_l6"], partial(probes.apart, probe)))


def _changing(choice: Choice) -> Iterator[Table]:
    def measure(name: str) -> Row:
        peer = changing_rows.ROWS[name].peer
        runtimes = [RABBET, *([PEERS[peer]] if peer in choice.peers else [])]
        return changing_race.measure(runtimes, name, QUICK if choice.quick else FULL)

    yield Table("Inputs never seen before, on 1 thread", choice.each(changing_rows.ROWS, measure))
    probe = partial(probes.apart, changing_race.extra_time)
    yield Table("The first run at a length, less a repeat", choice.each(["short_texts"], probe))


def _operators(choice: Choice) -> Iterator[Table]:
    def measure(name: str) -> list[operators.Result]:
        draws = 1 if choice.quick else operators.DRAWS
        return list(operators.measure(name, operators.FORMATS[name].generators.rows, 0, draws))

    names = [name for name, format in operators.FORMATS.items() if format.peer in choice.peers]
    yield from operators.tables(choice.each(names, measure))


def _memory(choice: Choice) -> Iterator[Table]:
    def measure(name: str) -> Row:
        row: Row = probes.apart(probes.planned_memory, name)
        default, least = choice.race([RABBET, RABBET_MIN], 1, BRIEF, name).values()
        return row | {"time at min / default": Ratio(default.speedup_over(least))}

    yield Table("Zoo: planned memory on 1 thread", choice.each(models.ZOO, measure))


def _growth(choice: Choice) -> Iterator[Table]:
    share = 10 if choice.quick else 1
    few, many, runs, loads = (count // share for count in (10_000, 100_000, 100_000, 1000))

    def by_size(name: str) -> Row:
        files = [graphs.path(name, nodes) for nodes in (few, many)]
        turns = [[probes.apart(growth.once, file)[0] for file in files] for _ in range(2)]
        small, large = np.min(turns, axis=0)
        return {
            f"ms at {few:,} nodes": 1000 * small,
            f"ms at {many:,} nodes": 1000 * large,
            "ratio": Ratio(large / small),
        }

    def memory(name: str) -> Row:
        built = name in graphs.NAMES
        file = graphs.path(name, 24) if built else models.path(name)
        inputs = growth.feed() if built else models.inputs(name)
        row: Row = {
            f"{runs:,} runs": probes.apart(growth.over_runs, file, inputs, runs),
            f"{loads:,} loads": probes.apart(growth.over_loads, file, inputs, loads),
        }
        if built:
            row[f"{loads:,} shapes"] = probes.apart(growth.over_shapes, file, loads)
        return row

    yield Table("Large graphs: load, run and unload", choice.each(graphs.NAMES, by_size))
    names = ["residual.onnx", "residual.tflite", "silero_vad", "kws_ref_model"]
    yield Table("Growth of the process with use, MiB", choice.each(names, memory))


def _frames(choice: Choice) -> Iterator[Table]:
    threads = max(choice.threads)
    names = "mobilenet_v3_small", "mobilenet_v2", "squeezenet1_1", *models.TFLITE_FLOAT
    probe = partial(probes.apart, partial(pacing.frames, threads=threads))
    yield Table(f"At 30 frames a second, on {threads} threads", choice.each(names, probe))


def _language(choice: Choice) -> Iterator[Table]:
    turns = language.Turns(1, 1, 3) if choice.quick else language.Turns(3, 3, 9)
    for threads in choice.threads:
        measure = partial(language.measure, threads=threads, turns=turns)
        results = choice.each(language_files.NAMES, measure).items()
        title = f"Language models on {threads} thread{'s' * (threads > 1)}"
        speed = {name: rows[0] for name, rows in results}
        genai = {name: speed.pop(name) for name in [language_files.GENAI] if name in speed}
        yield Table(f"{title}: against llama.cpp", speed)
        yield Table(f"{title}: against onnxruntime-genai", genai)
        yield Table(f"{title}: start and memory", {name: rows[1] for name, rows in results})


def _long_context(choice: Choice) -> Iterator[Table]:
    for threads in choice.threads:
        measure = partial(language.measure_long, threads=threads, decodings=5)
        title = f"Decoding at a context of {language.LONG:,} on {threads} thread"
        yield Table(title + "s" * (threads > 1), choice.each(language_files.GGUF, measure))


def _serve(choice: Choice) -> Iterator[Table]:
    threads = max(choice.threads)
    ways, turns = (["greedy-streamed"], 1) if choice.quick else (list(serve.WAYS), 3)

    def measure(name: str) -> dict[str, Row]:
        return serve.measure(language_files.path(name), [f"--threads={threads}"], ways, 128, turns)

    yield serve.table(f"Serving on {threads} threads", choice.each(language_files.NAMES, measure))


def _quantizer(choice: Choice) -> Iterator[Table]:
    def measure(name: str) -> Row:
        effort, with_peer = QUICK if choice.quick else FULL, "onnxruntime" in choice.peers
        return quantizer.measure(name, with_peer, choice.quick, min(choice.threads), effort)

    yield Table("Quantizing ONNX to int8", choice.each(models.TO_QUANTIZE_ONNX, measure))
    yield Table("Quantizing TFLite to int8", choice.each(models.TO_QUANTIZE_TFLITE, measure))
    for rows in choice.each(["smollm2_q4_0"], lambda _: quantizer_language.rows()).values():
        yield Table("Quantizing SmolLM2 to Q4_0, by the data that it is given", rows)


def _training(choice: Choice) -> Iterator[Table]:
    threads = max(choice.threads)
    effort = QUICK if choice.quick else training.EFFORT
    measure = partial(training.measure, threads=threads, effort=effort)
    yield from training.tables(choice.each(training.NETWORKS, measure), threads)
    rows = choice.each([training_language.NAME], lambda _: training_language.measure(threads))
    yield training_language.table(rows, threads)


SUITES: dict[str, Callable[[Choice], Iterator[Table]]] = {
    "zoo": _zoo,
    "bf16": _bf16,
    "scaling": _scaling,
    "tflite-float": partial(_compare, "TFLite, float", models.TFLITE_FLOAT, ["litert"], FULL),
    "tflite-quantized": partial(
        _compare, "TFLite, quantized", models.TFLITE_QUANTIZED, ["litert"], FULL
    ),
    "onnx-quantized": partial(
        _compare, "ONNX, quantized", models.ONNX_QUANTIZED, ["onnxruntime"], FULL
    ),
    "quantizer": _quantizer,
    "training": _training,
    "streaming": partial(_compare, "Streaming, a frame", models.STREAMING, ["onnxruntime"], FULL),
    "drop-in": _drop_in,
    "trees": _forests,
    "batches": partial(
        _compare, "Batches and lengths", models.BATCHES, ["onnxruntime", "openvino"], PATIENT
    ),
    "language": _language,
    "long-context": _long_context,
    "serve": _serve,
    "frames": _frames,
    "real": _real,
    "changing": _changing,
    "operators": _operators,
    "shapes": _shapes,
    "memory": _memory,
    "growth": _growth,
}
