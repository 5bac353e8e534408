"""rabbet train. With all examples in one batch, its steps are those of NumPy."""

import json
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
import rabbet
import soundfile
from PIL import Image
from support.arrays import random_array
from support.language_models import tiny_model
from support.linear_classifier import assert_weights, descend, labelled, linear_model, weights_of
from support.onnx_builder import Graph, ort_run
from support.scripted_models import VOCABULARY, llama_tokenizer

X, Y = labelled()
PLAIN = "--optimizer", "sgd", "--learning-rate", 0.5, "--epochs", 2, "--hold-out", 0, "--batch", 60
COLOURS = {"red": (200, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 200)}
PICTURE = "n", 3, 6, 6


@pytest.fixture(autouse=True)
def in_a_folder_with_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("m.onnx").write_bytes(linear_model())
    np.savez("d.npz", x=X, y=Y)


@pytest.fixture
def train(cli):
    def call(*more, model="m.onnx", data="d.npz", out="out.onnx", **options):
        return cli("train", model, data, "-o", out, "--threads", 1, *more, **options)

    return call


def assert_as_numpy(done, x, target):
    expected, losses = descend(weights_of("m.onnx"), x, target, 0.5, steps=2)
    assert [epoch["loss"] for epoch in json.loads(done.stdout)["epochs"]] == pytest.approx(
        losses, 1e-5
    )
    assert_weights("out.onnx", expected)


def write_pictures(colours=COLOURS, count=8):
    random = np.random.default_rng(0)
    for name, colour in colours.items():
        Path("data", name).mkdir(parents=True)
        for index in range(count):
            pixels = colour + random.integers(-25, 25, (6 + index, 7, 3))
            suffix = ("png", "JPG", "bmp")[index % 3]
            Image.fromarray(np.uint8(pixels)).save(f"data/{name}/{index}.{suffix}")


SAVED_AS = {
    "named": lambda: np.savez("d.npz", answers=Y, x=X),
    "compressed": lambda: np.savez_compressed("d.npz", x=X, y=Y),
    "unnamed": lambda: np.savez("d.npz", X, Y),
    "target first": lambda: np.savez("d.npz", Y, X),
    "other names": lambda: np.savez("d.npz", y_train=Y, X_train=X),
    "doubles": lambda: np.savez("d.npz", x=np.float64(X), y=np.float64(Y)),
    "byte column": lambda: np.savez("d.npz", x=X, y=np.uint8(Y)[:, None]),
    "one-hot": lambda: np.savez("d.npz", x=X, y=np.eye(3)[Y]),
    "names": lambda: np.savez("d.npz", x=X, y=np.array(["ant", "bee", "cat"])[Y]),
    "stacked": lambda: np.savez("d.npz", x=X[:, None], y=Y),
    "by columns": lambda: np.savez("d.npz", x=np.asfortranarray(X).astype(">f4"), y=Y),
    "skipped": lambda: np.savez("d.npz", x=np.vstack([X, X]), y=np.r_[Y, [-100] * len(Y)]),
}


@pytest.mark.parametrize("way", SAVED_AS)
def test_archives_as_people_save_them(train, way):
    SAVED_AS[way]()
    assert_as_numpy(train(*PLAIN, "--json"), X, Y)


@pytest.mark.parametrize("shape", [(12, 3), (12,)])
def test_values_are_learnt_by_mse(train, shape):
    target = random_array(shape, seed=5)
    Path("m.onnx").write_bytes(linear_model(classes=target.size // 12))
    np.savez("d.npz", x=X, y=target)
    assert_as_numpy(train(*PLAIN, "--json"), X, target.reshape(12, -1))


@pytest.mark.parametrize("first_axis", [1, 5])
def test_a_fixed_batch_is_filled_up(train, first_axis):
    Path("m.onnx").write_bytes(linear_model((first_axis, 4)))
    assert_as_numpy(train(*PLAIN, "--json"), X, Y)


def test_bytes_are_pixels_in_any_layout(train):
    Path("m.onnx").write_bytes(linear_model(PICTURE))
    pixels = np.random.default_rng(0).integers(0, 256, (12, 6, 6, 3), np.uint8)
    np.savez("d.npz", images=pixels, labels=Y)
    done = train(*PLAIN, "--json", "--mean", 128, "--scale", "1/1000")
    assert_as_numpy(done, (pixels.transpose(0, 3, 1, 2) - 128.0) / 1000, Y)


def test_several_inputs_go_by_their_names(train):
    g = Graph()
    w, b = g.weight(4, 3), g.weight(3)
    x = g.Mul(g.Sub(g.input("a", ["n", 4]), g.input("b", ["n", 4])), g.input("gain", []))
    Path("m.onnx").write_bytes(g.build(g.Gemm(x, w, b)))
    np.savez("d.npz", b=X, y=Y, a=3 * X, gain=0.5)
    assert_as_numpy(train(*PLAIN, "--json"), X, Y)


@pytest.mark.parametrize(
    ("arrays", "options", "words"),
    [
        ({"x": X, "y": Y, "z": Y}, (), "'y' int64 [12], 'z' int64 [12]"),
        ({"a": X, "b": X}, (), "one more, the target"),
        ({"x": X, "y": Y[:5]}, (), "a row for each example"),
        ({"x": X[:0], "y": Y[:0]}, (), "a row for each example"),
        ({"x": X[:, :3], "y": Y}, (), "input 'x' is float32 [n, 4]"),
        (
            {"x": np.where(np.c_[Y] == 2, np.nan, X), "y": Y},
            (),
            "x[2]: expected numbers, found NaN",
        ),
        ({"x": X, "y": Y + 1}, (), "y[2]: the label 3 is out of range for 3 classes"),
        ({"x": X, "y": Y / 2}, (), "y[1]: expected values that int64 holds, found 0.5"),
        ({"x": X, "y": 0 * Y - 100}, (), "no label"),
        ({"x": X, "y": Y}, ("--scale", "1/255"), "are for pictures"),
        ({"x": X, "y": Y}, ("--train", "nothing*"), "nothing*"),
        ({"x": X, "y": Y}, ("--accumulate", 99), "no update"),
        ({"x": X, "y": Y}, ("--checkpoint", "no/c.safetensors"), "cannot write"),
    ],
)
def test_bad_data_is_named(train, arrays, options, words):
    np.savez("d.npz", **arrays)
    assert words in train(*options, status=1).stderr
    assert sorted(path.name for path in Path().iterdir()) == ["d.npz", "m.onnx"]


def test_what_it_reads_is_never_written(train):
    Path("link.onnx").symlink_to("m.onnx")
    for out in "link.onnx", "d.npz", "out.tflite":
        assert not train(out=out, status=2).stdout
    for checkpoint in "m.onnx", "d.npz", "./out.onnx":
        assert not train("--checkpoint", checkpoint, status=2).stdout
    assert not train(out="no/out.onnx", status=1).stdout
    assert Path("m.onnx").read_bytes() == linear_model()


def test_a_folder_gives_a_new_last_layer_and_labels(train, cli):
    Path("m.onnx").write_bytes(linear_model(PICTURE, classes=7))
    write_pictures()
    Path("data/.cache").mkdir()
    for litter in ".DS_Store", "README.txt", "red/Thumbs.db", "red/._0.png":
        Path("data", litter).write_text("no picture")
    text = train("--hold-out", 0.25, "--epochs", 10, data="data").stdout
    assert "18 to train on, 6 held out, of 3 classes" in text
    assert text.splitlines()[-2].endswith("accuracy 100.0%")
    assert Path("out.labels.txt").read_text() == "blue\ngreen\nred\n"
    colours = np.float32([COLOURS[name] for name in ("blue", "green", "red")]) / 255
    logits = ort_run("out.onnx", {"x": np.tile(colours[..., None, None], (6, 6))})["logits"]
    assert logits.shape == (3, 3) and logits.argmax(axis=1).tolist() == [0, 1, 2]


def test_names_that_look_numbered_come_back(train, cli):
    Path("m.onnx").write_bytes(linear_model(PICTURE, classes=7))
    colours = dict(zip(["3. rot", "10. grün", "2. blau"], COLOURS.values(), strict=True))
    write_pictures(colours)
    train("--epochs", 10, data="data")
    for name in colours:
        done = cli("run", "out.onnx", f"data/{name}/0.png", "--labels", "out.labels.txt", "--json")
        assert json.loads(done.stdout)["top"][0]["label"] == name


def test_a_folder_of_arrays_keeps_a_last_layer_that_fits(train):
    for index, (row, label) in enumerate(zip(X, Y, strict=True)):
        Path(f"data/{label}").mkdir(parents=True, exist_ok=True)
        np.save(f"data/{label}/{index}.npy", np.float64(row) if index % 2 else row[None])
    assert_as_numpy(train(*PLAIN, "--json", data="data"), X, Y)
    assert json.loads(train("--new-head", "--json", data="data").stdout)["new_head"]


def test_a_folder_of_sounds(train):
    Path("m.onnx").write_bytes(linear_model(("n", 8), classes=2))
    sounds = np.float32(np.random.default_rng(0).integers(-99, 99, (4, 8)) / 128)
    for index, sound in enumerate(sounds):
        Path(f"data/{index // 2}").mkdir(parents=True, exist_ok=True)
        soundfile.write(f"data/{index // 2}/{index}.wav", np.tile(sound, index + 1), 16000, "FLOAT")
    assert_as_numpy(train(*PLAIN, "--json", data="data"), sounds, np.arange(4) // 2)


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda: Path("data/red/9.png").write_bytes(b"\x89PNG"), "data/red/9.png"),
        (lambda: Path("data/white").mkdir(), "data/white"),
        (lambda: [Path("data/train", name).mkdir(parents=True) for name in "ab"], "that folder"),
    ],
)
def test_a_bad_folder_is_named_before_the_training(train, spoil, words):
    Path("m.onnx").write_bytes(linear_model(PICTURE))
    write_pictures(count=2)
    spoil()
    done = train(data="data", status=1)
    assert words in done.stderr and not done.stdout


def test_free_sides_need_one_size(train):
    g = Graph()
    x = g.Flatten(g.GlobalAveragePool(g.input("x", ["n", 3, "h", "w"])))
    Path("m.onnx").write_bytes(g.build(g.Gemm(x, g.weight(3, 3), g.weight(3))))
    write_pictures(count=2)
    assert "--shape x=1x3x6x7" in train(data="data", status=1).stderr
    train("--shape", "x=1x3x6x7", data="data")


def test_each_class_gives_its_share_and_what_is_held_out_is_not_learnt(train):
    """Each example has a feature of its own, so the rows that change are those trained on."""
    Path("m.onnx").write_bytes(linear_model(("n", 41)))
    labels = np.repeat([0, 1, 2], [32, 8, 1])
    np.savez("d.npz", x=np.eye(41), y=labels)
    chosen = set()
    for seed in range(3):
        train("--hold-out", 0.25, "--seed", seed, "--batch", 7, "--epochs", 1)
        held_out = np.all(weights_of("m.onnx")[0] == weights_of("out.onnx")[0], axis=1)
        assert np.all(abs(np.bincount(labels[held_out], minlength=3) - [8, 2, 0]) <= [1, 1, 0])
        chosen.add(held_out.tobytes())
    assert len(chosen) == 3


def test_a_finished_run_can_be_given_more_epochs(train):
    train("--epochs", 4, "--batch", 4, out="whole.onnx")
    for epochs in 1, 4, 4:
        train("--epochs", epochs, "--batch", 4, "--checkpoint", "c.safetensors")
    assert Path("out.onnx").read_bytes() == Path("whole.onnx").read_bytes()


@pytest.mark.parametrize("kept", [True, False])
def test_ctrl_c_says_what_is_kept(train, command, kept):
    np.savez("d.npz", *labelled(200))
    options = ["--batch", "1", *["--checkpoint", "c.safetensors"] * kept]
    with subprocess.Popen(
        [command, "train", "m.onnx", "d.npz", "-o", "out.onnx", "--epochs", "9999999", *options],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        assert any(line.startswith("epoch") for line in process.stdout)
        process.send_signal(signal.SIGINT)
        _, message = process.communicate()
    assert process.returncode == -signal.SIGINT and not Path("out.onnx").exists()
    assert ("c.safetensors holds the first" if kept else "are lost") in message
    if kept:
        (trainer := rabbet.Trainer("m.onnx")).restore("c.safetensors")
        epochs = "--epochs", trainer.steps // 180 + 2
        train(*epochs, *options)
        train(*epochs, "--batch", 1, out="whole.onnx")
        assert Path("out.onnx").read_bytes() == Path("whole.onnx").read_bytes()


TOKENS = np.random.default_rng(0).integers(3, 200, 9)
PADDED = np.r_[0, 0, TOKENS][None]
TOKENS_SAVED_AS = {
    "alone": {"input_ids": TOKENS[None]},
    "stream": {"arr_0": np.uint16(TOKENS)},
    "shifted": {"input_ids": TOKENS[None, :-1], "labels": TOKENS[None, 1:]},
    "as for transformers": {"input_ids": PADDED, "attention_mask": PADDED > 0, "labels": PADDED},
}


@pytest.fixture
def language_model():
    model = tiny_model(vocab_size=VOCABULARY, num_hidden_layers=1)
    model.write_folder(Path("tiny"), tokenizer=llama_tokenizer())
    return model


@pytest.mark.parametrize("way", TOKENS_SAVED_AS)
def test_a_language_model_learns_the_next_token(train, language_model, way):
    np.savez("d.npz", **TOKENS_SAVED_AS[way])
    done = train("--lora", 2, "--epochs", 1, "--json", model="tiny", out="adapter")
    logits = language_model.logits(TOKENS[:-1])
    losses = np.log(np.exp(logits).sum(axis=1)) - logits[np.arange(8), TOKENS[1:]]
    assert json.loads(done.stdout)["epochs"][0]["loss"] == pytest.approx(losses.mean(), 1e-4)


def test_a_text_gives_an_adapter_however_it_is_saved(train, language_model):
    adapters = set()
    for encoding, newline in ("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n"):
        Path("book.txt").write_text("a b é f\n" * 9, encoding, newline=newline)
        options = "--lora", 2, "--tokens", 16, "--epochs", 2, "--json"
        report = json.loads(train(*options, model="tiny", data="book.txt", out="adapter/").stdout)
        assert report["epochs"][-1]["held_out_loss"] < report["before"]["held_out_loss"]
        adapters.add(Path("adapter/adapter_model.safetensors").read_bytes())
    assert len(adapters) == 1
    assert not train("--lora", 2, model="tiny", data="book.txt", out="tiny", status=2).stdout
