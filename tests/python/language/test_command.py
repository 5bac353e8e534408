"""`rabbet generate`, and the other subcommands on a language model."""

import json
import pty
import signal
import subprocess

import pytest
import rabbet
from support.language_models import tiny_model
from support.onnx_builder import Graph
from support.scripted_models import ids_of, write_script_model


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    story = ids_of("▁a", "▁b", b"%", "x", "é".encode(), b"\x1b", "y")
    return write_script_model(tmp_path_factory.mktemp("model"), story, ids_of("▁e", "▁f", "▁e"))


@pytest.fixture(scope="module")
def generate(cli, folder):
    return lambda *arguments, **options: cli("generate", folder, *arguments, **options)


def test_it_prints_the_continuation(generate):
    done = generate("a")
    assert (done.stdout, done.stderr) == (" b%xé\x1by\n", "")
    assert generate("a", "--max-tokens", 1).stdout == " b\n"
    assert generate("a", "--stop-token", *ids_of("x")).stdout == " b%\n"
    assert generate("a", "--stop", "q", "--stop", "xé").stdout == " b%\n"


@pytest.mark.parametrize("stop", ["[b,x]", "{}", "-y"])
def test_a_stop_string_stays_as_it_is(generate, stop):
    assert generate("a", f"--stop={stop}").stdout == " b%xé\x1by\n"


@pytest.mark.parametrize("prompt", ["- a", "--json", "--", "", "run", "[a,b]", "{}", "++", "<s> a"])
def test_any_text_is_a_prompt(generate, folder, prompt):
    found = json.loads(generate("--json", "--", prompt).stdout)
    generation = rabbet.load_language_model(folder).generate(prompt)
    assert found == {
        "text": "".join(generation),
        "tokens": generation.tokens,
        "prompt_size": generation.prompt_size,
        "stop_reason": "stop_token",
    }


def test_special_reads_control_tokens(generate):
    assert json.loads(generate("</s>", "--special", "--json").stdout)["prompt_size"] == 2


def test_it_says_when_the_default_length_cuts_the_text(generate):
    assert "stopped after 128 tokens" in generate("e").stderr
    assert generate("e", "--max-tokens", 128).stderr == ""


def test_a_full_context_fails_after_the_text_so_far(generate):
    done = generate("e", "--context", 4, status=1)
    assert done.stdout == " f e f\n" and "context of 4 tokens is full" in done.stderr
    found = json.loads(generate("e", "--context", 4, "--json", status=1).stdout)
    assert (found["text"], found["stop_reason"]) == (" f e f", None)


@pytest.mark.parametrize(
    "option",
    [
        *("--max-tokens=-1", "--temperature=-1", "--temperature=nan", "--temperature=1x"),
        *("--top-p=2", "--min-p=2", "--top-k=1.5", "--repetition-penalty=0", "--seed=-1"),
        *("--context=0", "--cache=int8", "--stop-token=x"),
    ],
)
def test_a_bad_option_is_a_misuse(generate, option):
    assert option.split("=")[0] in generate("a", option, status=2).stderr


def endless(command, folder, **options):
    call = [command, "generate", folder, "e", "--max-tokens=none", "--context=100000"]
    return subprocess.Popen(call, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **options)


def test_the_text_streams_and_ctrl_c_ends_it(command, folder):
    def heed():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    with endless(command, folder, preexec_fn=heed) as process:
        assert process.stdout.read(2) == b" f"
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == (b"", -signal.SIGINT)


@pytest.mark.parametrize(("ignored", "status"), [(False, -signal.SIGPIPE), (True, 1)])
def test_a_closed_pipe_ends_it(command, folder, ignored, status):
    with endless(command, folder, restore_signals=not ignored) as process:
        process.stdout.read(2)
        process.stdout.close()
        assert process.wait() == status
        assert (b"cannot write to standard output" in process.stderr.read()) == ignored


def test_a_model_cannot_steer_a_terminal(command, folder):
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as output:
        subprocess.run([command, "generate", folder, "a"], stdout=output, check=True)
        assert shown.readline().decode() == " b%xé\\x1by\r\n"


@pytest.fixture(scope="module")
def gguf(tmp_path_factory):
    return tiny_model().write_gguf(tmp_path_factory.mktemp("model") / "tiny.gguf")


def test_bench_times_a_prompt_and_decoding(cli, gguf, tmp_path):
    call = "bench", gguf, "--prompt", 9, "--generate", 3, "--runs", 2
    found = json.loads(cli(*call, "--json", "--trace", tmp_path / "trace.json").stdout)
    assert (found["prompt_tokens"], found["generate_tokens"]) == (9, 3)
    assert found["used_cache_bytes"] == 12 * 256 < found["peak_rss_bytes"]
    assert 0 < found["load_ms"] < found["first_token_ms"]
    assert found["prompt_tokens_per_second"] > 0 and found["generate_tokens_per_second"] > 0
    assert json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert cli(*call).stdout.count("tokens/s") == 2
    assert "--context" in cli(*call, "--context", 11, status=2).stderr


def test_with_a_shape_bench_takes_the_main_graph(cli, gguf):
    call = "bench", gguf, "--shape", "input_ids=2x3", "--runs", 1, "--json"
    assert "median_ms" in json.loads(cli(*call).stdout)
    assert "--prompt" in cli(*call, "--prompt", 4, status=2).stderr


def test_plan_and_inspect_show_the_cache(cli, gguf):
    options = "--context", 64, "--cache", "f32"
    cache = {"context": 64, "cache": "float32", "cache_bytes": 64 * 512}
    plan = json.loads(cli("plan", gguf, *options, "--json").stdout)
    assert plan == rabbet.load_language_model(gguf, context=64, cache="f32").plan() | cache
    assert json.loads(cli("inspect", gguf, *options, "--json").stdout)["language"] == cache
    for subcommand in "plan", "inspect":
        assert "32.0 KiB of float32 for a context of 64" in cli(subcommand, gguf, *options).stdout


def test_inspect_says_why_a_model_does_not_load(cli, tmp_path):
    (write_script_model(tmp_path) / "tokenizer.json").write_text("[")
    assert "tokenizer.json" in cli("inspect", tmp_path).stdout.split("does not load:")[1]


def test_another_kind_of_model_takes_no_language_option(cli, tmp_path):
    g = Graph()
    (path := tmp_path / "relu.onnx").write_bytes(g.build(g.Relu(g.input("x", [2]))))
    assert "is for language models" in cli("bench", path, "--prompt", 4, status=1).stderr
    assert "not a language model" in cli("generate", path, "a", status=1).stderr
