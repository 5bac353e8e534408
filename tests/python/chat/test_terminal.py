"""`rabbet chat`, through pipes and on a terminal."""

import os
import pty
import re
import select
import shlex
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import rabbet
from rabbet._chat.conversation import Conversation
from support.chat_templates import STYLES, chat_model, write_chat_model
from support.paths import ROOT
from support.scripted_models import ids_of, write_script_model

CHAT = [sys.executable, "-m", "rabbet", "chat", "--threads", "1"]
REPORT = r"prompt: (\d+) new tokens, (\d+) cached; answer: (\d+) tokens, [\d.]+ tokens/s\]"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def scripted(tmp_path_factory):
    """The answer depends on a message's last letter: it has an escape, or it never ends."""
    folder = tmp_path_factory.mktemp("scripted")
    scripts = ids_of("h", "▁a", "y"), ids_of("k", b"\x1b[2J\xc2\x9b", "z"), ids_of("l", "o", "o")
    write_script_model(folder, *scripts)
    (folder / "chat_template.jinja").write_text(
        "{% for m in messages %}{{ raise_exception('Not ' + m.content) if '!' in m.content }}"
        "<s>{{ m.content }}{% endfor %}"
    )
    return folder


def chat(*arguments, input="", status=0):
    done = subprocess.run(
        [*CHAT, *map(str, arguments)],
        input=input.encode(errors="surrogateescape"),
        capture_output=True,
        timeout=300,
    )
    assert done.returncode == status, done.stderr.decode()
    return done.stdout.decode(), done.stderr.decode()


def reports(text):
    return [tuple(map(int, found)) for found in re.findall(REPORT, text)]


def test_the_answers_are_those_of_the_whole_history_which_is_not_computed_again(tmp_path):
    model = rabbet.load_language_model(write_chat_model(tmp_path, STYLES["chatml"]), threads=1)
    questions = ["hello world", "the other <|im_end|>", "été 中文"]
    messages, expected, sizes = [{"role": "system", "content": "then"}], "", []
    for question in questions:
        messages.append({"role": "user", "content": question})
        generation = model.chat(messages, 8, 0.9, seed=2)
        messages.append({"role": "assistant", "content": "".join(generation)})
        expected += messages[-1]["content"] + "\n"
        sizes.append(generation.prompt_size)
    options = "--system=then", "--max-tokens=8", "--temperature=0.9", "--seed=2"
    answers, rest = chat(tmp_path, *options, input="\r\n\n".join(questions))
    assert answers == expected
    assert [new + cached for new, cached, _ in reports(rest)] == sizes
    # The last prompt's final token may merge with the answer's first.
    for (_, cached, _), size in zip(reports(rest)[1:], sizes, strict=False):
        assert cached >= size - 1


def test_a_message_that_fails_is_left_out(scripted):
    answers, rest = chat(scripted, "--context=32", input=f"h\n\x1b!\n{'a' * 40}\n\udcffk", status=1)
    assert answers == "ay\n\x1b[2J\x9bz\n"
    assert "refuses the messages: Not \\x1b!" in rest and "no room in the context of 32" in rest


def test_a_full_context_ends_the_answer_and_the_chat_goes_on(scripted):
    answers, rest = chat(scripted, "--context=32", "--system=x", input="l\nh\n")
    assert answers == f"{'o' * 26}\nay\n"
    assert re.search("the context is full.*\n.*the oldest turn is forgotten", rest)
    assert [new + cached for new, cached, _ in reports(rest)] == [6, 6]


def test_old_turns_go_several_at_once_and_the_system_text_stays(tmp_path):
    model = rabbet.load_language_model(chat_model(tmp_path)._name, context=400)
    conversation, counts = Conversation(model, "the rule", None), []
    for number in range(30):
        question = {"role": "user", "content": f"ask {number}"}
        prompt, forgotten = conversation.prompt_for(question)
        text = model.decode(prompt)
        assert len(prompt) <= 300 and "the rule" in text
        counts.append(forgotten)
        assert re.findall(r"ask (\d+)", text) == list(map(str, range(sum(counts), number + 1)))
        conversation.turns.append((question, {"role": "assistant", "content": "so"}))
    assert sum(counts) > 0 and 1 not in counts


@pytest.mark.slow(share=0.4)
@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        (["--top-p=2"], 1, "rabbet: top_p"),
        (["--system=!"], 1, "rabbet: the chat template refuses"),
        (["--context=0"], 2, "--context"),
    ],
)
def test_a_bad_option_fails_before_any_message(options, status, message, scripted):
    assert message in chat(scripted, *options, status=status)[1]


class Terminal:
    def __init__(self, *arguments):
        self.end, theirs = pty.openpty()
        # setsid -c makes it the controlling terminal, so that Ctrl-C becomes a signal.
        command = ["setsid", "-c", *CHAT, *arguments]
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
        self.process = subprocess.Popen(command, env=os.environ | {"TERM": "dumb"}, **streams)
        os.close(theirs)

    def after(self, keys, expected):
        """What is shown from these keys on, until the pattern appears."""
        os.write(self.end, keys.encode())
        shown = b""
        while not re.search(expected, shown.decode(errors="replace")):
            assert select.select([self.end], [], [], 120)[0], shown
            shown += os.read(self.end, 1 << 16)
        return shown.decode(errors="replace")


def test_on_a_terminal(scripted):
    terminal, done = Terminal(scripted, "--context=100000"), r"tokens/s\]\s+> "
    try:
        terminal.after("", "> ")
        # Ctrl-A and Ctrl-K, which only a line editor knows, erase the line.
        assert "\nay\r\n" in terminal.after("!\x01\x0bh\r", done)
        shown = terminal.after("k\r", done)
        assert r"\x1b[2J\x9bz" in shown and "\x1b" not in shown
        shown = terminal.after("l\r", "ooo") + terminal.after("\x03", done)
        [(new, cached, _)] = reports(shown)
        partial = re.search(r"(?s)(.*)\[interrupted", shown)[1].count("o")
        [(later_new, later_cached, _)] = reports(terminal.after("h\r", done))
        # Ctrl-C also makes the terminal drop what it has not shown yet.
        assert later_new + later_cached >= new + cached + partial + len(["<s>", "▁"] * 2 + ["h"])
        terminal.after("\x04", "\n")
        assert terminal.process.wait(120) == 0
    finally:
        terminal.process.kill()
        os.close(terminal.end)


def test_through_pipes_an_answer_streams_and_a_signal_ends_it(scripted):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*CHAT, scripted, "--context=100000"], bufsize=0, **pipes) as process:
        process.stdin.write(b"l\n")
        assert process.stdout.read(1) == b"o"
        process.send_signal(signal.SIGINT)
        answers, rest = process.communicate(b"h\n", timeout=120)
    assert re.fullmatch(b"o*\nay\n", answers) and b"interrupted" in rest
    assert process.returncode == 0


def test_the_compiled_command_hands_over_or_says_what_to_install(cli, scripted, tmp_path):
    assert re.search(r"\n +chat .*\n +serve ", cli("--help").stdout)
    (tmp_path / "argparse.py").write_text("raise SystemExit('from the working folder')")
    with_python = os.environ | {"PATH": str(Path(sys.executable).parent)}
    assert cli("chat", scripted, input="h", env=with_python, cwd=tmp_path).stdout == "ay\n"
    assert "'rabbet[chat]'" in cli("serve", "a", env={"PATH": str(tmp_path)}, status=1).stderr


@pytest.mark.slow
def test_the_manuals_examples_run(tmp_path):
    manual = (ROOT / "docs/chat.md").read_text()
    model = write_chat_model(tmp_path / "model.gguf", STYLES["chatml"])
    [call] = re.findall(r"^\$ rabbet chat model.gguf (.*)", manual, re.MULTILINE)
    assert reports(chat(model, *shlex.split(call), "--max-tokens=4", input="Hi")[1])
    [code] = re.findall(r"^```python\n(.*?)^```", manual, re.MULTILINE | re.DOTALL)
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path)


@pytest.mark.slow
def test_smollm2_answers(hub):
    hub(SMOL, "model.safetensors")
    answers, _ = chat(SMOL, "--max-tokens=16", input="What is the capital of France?")
    assert "Paris" in answers
