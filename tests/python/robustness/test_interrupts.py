"""Ctrl-C and other signals during a long call."""

import asyncio
import contextlib
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx.parser
import pytest
import rabbet
import rabbet.compat.onnxruntime as ort
from rabbet.compat.litert import Interpreter
from support import small_models
from support.arrays import random_array
from support.long_runs import LONG_RUNS, X, endless_while
from support.onnx_builder import Graph
from support.onnx_graphs import WHILE_LOOP, endless_model, parsed

DEADLINE = 30  # The timeout of a run that nothing else ends.


class Stop(Exception):
    pass


def stop(*_):
    raise Stop


@contextlib.contextmanager
def pressed(handler=signal.default_int_handler, after=0.1):
    """Ctrl-C comes during the block, which must end before the deadline."""
    before = signal.signal(signal.SIGINT, handler)
    timer = threading.Timer(after, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
    start = time.monotonic()
    timer.start()
    try:
        yield
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, before)
    assert time.monotonic() - start < DEADLINE


@pytest.mark.parametrize("name", ["loop", "unrolled loops", "convolution"])
@pytest.mark.parametrize("caller", ["model", "context", "session"])
def test_ctrl_c_ends_a_run(name, caller):
    content, feeds = LONG_RUNS[name]()
    model, options = rabbet.load(content, timeout=DEADLINE), ort.RunOptions()
    session = ort.InferenceSession(content)
    session._rabbet = model
    run = {
        "model": model.run,
        "context": model.context().run,
        "session": lambda feeds: session.run(None, feeds, options),
    }[caller]
    with pressed(), pytest.raises(KeyboardInterrupt):
        run(feeds)
    assert not options.terminate


@pytest.mark.parametrize("name", ["loop", "unrolled loops"])
def test_what_a_handler_raises_ends_a_plan(name):
    content, feeds = LONG_RUNS[name]()
    with pressed(stop), pytest.raises(Stop):
        rabbet.load(content, timeout=DEADLINE).plan(feeds)


def test_any_signals_handler_ends_a_load():
    """Each function calls the next one twice."""
    head = '<domain: "my", opset_import: ["": 17, "my": 1]>'
    text = "main (float[3] x) => (float[3] y) { y = my.f0(x) }" + "".join(
        f"{head} f{k} (x) => (y) {{ t = my.f{k + 1}(x)  y = my.f{k + 1}(t) }}" for k in range(20)
    )
    text = f'<ir_version: 10, opset_import: ["": 17, "my": 1]> {text}'
    model = onnx.parser.parse_model(f"{text} {head} f20 (x) => (y) {{ y = Neg(x) }}")
    ticks = []

    def tick(*_):
        """Signals that wait for the end of a call come as one."""
        ticks.append(None)
        if len(ticks) == 3:
            raise Stop

    content, before = model.SerializeToString(), signal.signal(signal.SIGVTALRM, tick)
    signal.setitimer(signal.ITIMER_VIRTUAL, 0.02, 0.02)
    try:
        with pytest.raises(Stop):
            rabbet.load(content, limits={"nodes": 10**8})
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def test_ctrl_c_ends_an_interpreter():
    interpreter = Interpreter(model_content=endless_while()[0])
    interpreter.allocate_tensors()
    with pressed(), pytest.raises(KeyboardInterrupt):
        interpreter.invoke()


def test_a_handler_that_returns_leaves_the_run_alone():
    """The loop turns for a second, and the handler runs the same model meanwhile."""
    model = rabbet.load(parsed(WHILE_LOOP))
    count = lambda n: model.run({"x": random_array((12, 3)), "n": np.array(n)})["left"]  # noqa: E731
    count(10)
    start = time.process_time()
    short = count(10_000)
    turns = int(10_000 / (time.process_time() - start))
    expected, seen = count(turns), []
    with pressed(lambda *_: seen.append((count(10_000), time.monotonic())), after=0.02):
        assert count(turns) == expected
        end = time.monotonic()
    [(inner, moment)] = seen
    assert inner == short and moment < end - 0.01


def test_a_handler_may_cancel_the_run():
    context = rabbet.load(endless_model(), timeout=DEADLINE).context()
    with pressed(lambda *_: context.cancel()), pytest.raises(rabbet.Error, match="was cancelled"):
        context.run(X)


def test_another_thread_forks_while_the_main_one_plans():
    """The fork holds the GIL, and waits for the plan."""
    script = """if True:
        import os, sys, threading, rabbet
        def fork():
            while True:
                sum(range(10**6))
                os.wait() if os.fork() else os._exit(0)
        model = rabbet.load(sys.stdin.buffer.read())
        threading.Thread(target=fork, daemon=True).start()
        for rows in 1, 2:
            model.plan({"x": [rows, 8]})"""
    g = Graph()
    x = g.input("x", ["rows", 8])
    for _ in range(10_000):
        x = g.Softmax(x)
    subprocess.run([sys.executable, "-c", script], input=g.build(x), check=True, timeout=60)


def counting():
    """A model with state, and inputs on which it runs for hours."""
    model = rabbet.load(small_models.while_with_state(), timeout=DEADLINE)
    counter, x = (info.name for info in model.inputs)
    return model, {counter: np.int32(10 - 2**31), x: X["x"]}


def test_a_handler_cannot_wait_for_the_run_that_it_interrupts():
    model, feeds = counting()
    for runner in model, model.context():
        press = pressed(lambda *_, runner=runner: runner.reset())
        with press, pytest.raises(rabbet.Error, match="busy|already running"):
            runner.run(feeds)


def test_ctrl_c_ends_the_wait_for_a_turn():
    model, feeds = counting()
    for runner in model, model.context():
        done = rabbet._core.Flag(False)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(runner._run_until, feeds, None, done)
            time.sleep(0.1)
            with pressed(), pytest.raises(KeyboardInterrupt):
                runner.run(feeds)
            done.value = True


@pytest.mark.parametrize(
    ("handler", "raised"), [(stop, Stop), (signal.default_int_handler, KeyboardInterrupt)]
)
def test_an_interrupt_inside_an_operator_keeps_its_type(handler, raised):
    g = Graph()
    content = g.build(g.Wait(g.input("x", [3]), domain="my"))
    wait = rabbet.Operator(lambda x: x, lambda x: [time.sleep(0.01) for _ in range(3000)])
    with pressed(handler), pytest.raises(raised):
        rabbet.load(content, operators={"my.Wait": wait}).run(X)


@pytest.mark.parametrize("how", ["run", "plan", "run_async", "in a child task"])
def test_one_ctrl_c_ends_asyncio_run(how):
    model = rabbet.load(endless_model(), timeout=DEADLINE)

    async def main(how):
        if how == "in a child task":
            await asyncio.gather(main("run"))
        await model.run_async(X) if how == "run_async" else getattr(model, how)(X)

    with pressed(), pytest.raises(KeyboardInterrupt):
        asyncio.run(main(how))


def test_exit_does_not_wait_for_the_run_of_a_loop_that_ctrl_c_stopped():
    script = """if True:
        import asyncio, signal, sys, rabbet
        signal.signal(signal.SIGINT, signal.default_int_handler)
        loop = asyncio.new_event_loop()
        loop.call_later(0.1, signal.raise_signal, signal.SIGINT)
        loop.run_until_complete(rabbet.load(sys.stdin.buffer.read()).run_async({"x": [1, 2, 3]}))"""
    call = [sys.executable, "-c", script]
    done = subprocess.run(call, input=endless_model(), capture_output=True, timeout=DEADLINE)
    assert done.returncode == -signal.SIGINT, done.stderr


def test_a_cancelled_task_may_run_a_model_as_it_cleans_up():
    async def main():
        asyncio.current_task().cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.sleep(0)
        with pytest.raises(rabbet.Error, match="timeout"):
            rabbet.load(endless_model(), timeout=0.3).run(X)

    asyncio.run(main())


@pytest.mark.parametrize(
    "steps",
    ["other", "other run reset", "run other", "run other run reset", "run other run other"],
)
def test_ctrl_c_works_beside_the_handler_of_another_library(tmp_path, steps):
    """Such as that of an OpenCL compiler, which stands in front of the handler that it finds."""
    (path := tmp_path / "m.onnx").write_bytes(endless_model())
    script = """if True:
        import faulthandler, signal, sys, threading, time
        import numpy as np, rabbet
        def reset():
            signal.signal(signal.SIGINT, signal.default_int_handler)
        def other():
            faulthandler.unregister(signal.SIGINT)
            faulthandler.register(signal.SIGINT, chain=True)
        def run(timeout=0.01):
            time.sleep(0.01)
            try:
                rabbet.load(sys.argv[1], timeout=timeout).run({"x": np.ones(3, "f")})
            except rabbet.Error:
                pass
        reset()
        for step in sys.argv[2:]:
            globals()[step]()
        start = time.monotonic()
        threading.Timer(0.3, signal.raise_signal, [signal.SIGINT]).start()
        try:
            run(20)
        except KeyboardInterrupt:
            print(time.monotonic() - start < 20)"""
    call = [sys.executable, "-c", script, path, *steps.split()]
    done = subprocess.run(call, capture_output=True, text=True, timeout=60)
    assert done.stdout == "True\n", done.stderr
    assert ("most recent call first" in done.stderr) != steps.endswith("reset")
