"""The command on pictures, sound, label files and folders."""

import json
import struct
import wave
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps
from support.arrays import random_array
from support.onnx_graphs import identity_model

PIXELS = random_array((6, 9, 3), np.uint8)
PHOTO = Image.fromarray(PIXELS)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    PHOTO.save("photo.png")
    return tmp_path


@pytest.fixture
def fitted(cli, folder):
    """What an input of that shape is given for a file."""

    def fit(file, shape, *options, dtype=np.float32, **metadata):
        (folder / "m.onnx").write_bytes(identity_model(shape, dtype, **metadata))
        assert "note: 'x'" in cli("run", "m.onnx", file, "-o", "y.npy", *options).stderr
        return np.load("y.npy")

    return fit


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [(mode, "png") for mode in ["RGB", "RGBA", "L", "LA", "P", "1"]]
    + [(mode, "bmp") for mode in ["RGB", "L", "P"]]
    + [(mode, "jpg") for mode in ["RGB", "L", "CMYK"]],
)
def test_each_kind_of_image_reads_as_pillow_reads_it(fitted, mode, suffix):
    PHOTO.convert(mode).save(file := f"x.{suffix}", subsampling=0, progressive=True)
    expected = np.asarray(Image.open(file).convert("RGB"), int)
    found = fitted(file, [1, "h", "w", 3], dtype=np.uint8)[0]
    assert np.abs(found - expected).max() <= (2 if suffix == "jpg" else 0)


def test_an_image_takes_the_extents_of_named_axes(fitted):
    shape = ["batch", 3, "height", "width"]
    assert fitted("photo.png", shape, "--shape=height=4", "--shape=width=5").shape == (1, 3, 4, 5)
    assert fitted("photo.png", shape, "--shape=height=12").shape == (1, 3, 12, 18)


def write_transparent(form):
    """Gives the file, and its pixels as RGBA from 0 to 1."""
    rgba = random_array((6, 9, 4), np.uint8, seed=1)
    image = Image.fromarray(rgba)
    if form == "16 bits":
        grey = random_array((6, 9), np.uint16)
        Image.fromarray(grey).save("x.png", transparency=int(grey[0, 0]))
        return "x.png", np.dstack([grey / 65535] * 3 + [grey != grey[0, 0]])
    if form == "BMP":
        image.save("x.bmp")
        return "x.bmp", rgba / 255
    if isinstance(form, int):  # A BMP header of that size, with masks.
        header = struct.pack("<IiiHHI20x", form, 9, -6, 1, 32, 3)
        header += struct.pack("<4I", 0xFF, 0xFF00, 0xFF0000, 0xFF000000)
        start = struct.pack("<2sI4xI", b"BM", 14 + form + rgba.size, 14 + form)
        Path("x.bmp").write_bytes(start + header.ljust(form, b"\0") + rgba.tobytes())
        return "x.bmp", rgba / 255
    image = image.convert(form)
    key = {"transparency": image.getpixel((0, 0))} if form in ("RGB", "L") else {}
    image.save("x.png", **key)
    return "x.png", np.asarray(Image.open("x.png").convert("RGBA")) / 255


@pytest.mark.parametrize("form", ["RGBA", "LA", "P", "RGB", "L", "16 bits", "BMP", 56, 124])
def test_transparent_pixels_go_over_white_before_resizing(fitted, form):
    file, rgba = write_transparent(form)
    assert rgba[..., 3].min() < 0.1
    np.testing.assert_allclose(fitted(file, [6, 9, 4]), rgba, atol=1e-6)
    flat = np.float32(1 - (1 - rgba[..., :3]) * rgba[..., 3:])
    np.testing.assert_allclose(fitted(file, [6, 9]), flat @ [0.299, 0.587, 0.114], atol=1e-6)
    planes = [Image.fromarray(flat[..., c]) for c in range(3)]
    smaller = [plane.resize((7, 5), Image.Resampling.BILINEAR) for plane in planes]
    np.testing.assert_allclose(fitted(file, [3, 5, 7]), smaller, atol=1e-5)


def test_sixteen_bits_are_kept(fitted):
    Image.fromarray(grey := random_array((6, 9), np.uint16)).save("x.png")
    np.testing.assert_allclose(fitted("x.png", [1, 1, 6, 9])[0, 0], grey / 65535, atol=1e-6)


@pytest.mark.parametrize(
    ("orientation", "suffix"), [*((n, "png") for n in range(1, 9)), (6, "jpg")]
)
def test_exif_turns_the_image(fitted, orientation, suffix):
    exif = Image.Exif()
    exif[0x112] = orientation
    PHOTO.save(file := f"x.{suffix}", exif=exif, subsampling=0)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(file)), int)
    assert np.abs(fitted(file, ["h", "w", 3], dtype=np.uint8) - expected).max() <= 2


@pytest.mark.parametrize("size", [(4, 5), (15, 7)])
def test_resizing_is_pillows_bilinear(fitted, size):
    planes = [
        plane.convert("F").resize(size[::-1], Image.Resampling.BILINEAR) for plane in PHOTO.split()
    ]
    np.testing.assert_allclose(
        fitted("photo.png", ["n", 3, *size])[0], np.array(planes) / 255, atol=1e-5
    )


@pytest.mark.parametrize(
    ("options", "metadata", "expected"),
    [
        (
            "--mean 1,2,3 --scale 1/2 --channel-order BGR",
            {"mean": "9"},
            (PIXELS[..., ::-1] - [1.0, 2, 3]) / 2,
        ),
        ("", {"mean": "[0.5, 0.4, 0.3]", "std": "0.2"}, (PIXELS / 255 - [0.5, 0.4, 0.3]) / 0.2),
        ("", {"mean": "127.5", "std": "127.5"}, PIXELS / 127.5 - 1),
        (
            "",
            {"Image.BitmapPixelFormat": "Bgr8", "Image.NominalPixelRange": "NominalRange_0_255"},
            PIXELS[..., ::-1],
        ),
    ],
)
def test_scaling_comes_from_options_or_metadata(fitted, options, metadata, expected):
    found = fitted("photo.png", [6, 9, 3], *options.split(), **metadata)
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_half_and_signed_inputs(fitted):
    np.testing.assert_array_equal(
        fitted("photo.png", [6, 9, 3], dtype="f2"), (PIXELS / 255).astype("f2")
    )
    np.testing.assert_array_equal(
        fitted("photo.png", [6, 9, 3], dtype="i1"), PIXELS.astype(int) - 128
    )


@pytest.mark.parametrize(
    ("suffix", "kind"), [("png", "PNG"), ("Bmp", "BMP"), ("JPG", "JPEG"), ("jpeg", "JPEG")]
)
def test_an_output_as_a_picture(cli, folder, suffix, kind):
    (folder / "m.onnx").write_bytes(identity_model([1, 3, 6, 9]))
    cli("run", "m.onnx", "photo.png", "-o", f"y.{suffix}", "--channel-order", "bgr")
    PHOTO.save("expected", kind, quality=95, subsampling=0)
    found, expected = Image.open(f"y.{suffix}"), np.asarray(Image.open("expected"), int)
    assert found.format == kind
    assert np.abs(found - expected).max() <= (8 if kind == "JPEG" else 0)


def test_jpeg_does_not_drop_a_fourth_channel(cli, folder):
    (folder / "m.onnx").write_bytes(identity_model([1, 4, 6, 9]))
    assert ".png" in cli("run", "m.onnx", "photo.png", "-o", "y.jpg", status=1).stderr


@pytest.mark.parametrize("suffix", ["png", "jpg", "bmp"])
def test_a_cut_off_image_is_refused(cli, folder, suffix):
    (folder / "m.onnx").write_bytes(identity_model([1, 3, 6, 9]))
    PHOTO.resize((64, 64)).save(file := folder / f"x.{suffix}")
    file.write_bytes(file.read_bytes()[:-300])
    assert "cut off" in cli("run", "m.onnx", file, status=1).stderr


def tone(rate):
    return np.sin(2 * np.pi * 440 * np.arange(rate // 10) / rate) / 2


def write_wav(rate, channels=1):
    with wave.open("x.wav", "wb") as file:
        file.setparams((channels, 2, rate, 0, "NONE", ""))
        file.writeframes(np.rint(32768 * tone(rate)).astype("<i2").repeat(channels).tobytes())


def test_sound_is_mixed_resampled_and_padded(fitted):
    write_wav(44100, channels=2)
    np.testing.assert_allclose(fitted("x.wav", ["n", "t"])[0], tone(44100), atol=1e-4)
    found = fitted("x.wav", [1, 2000, 1], sample_rate="16000").ravel()
    np.testing.assert_allclose(found[20:1580], tone(16000)[20:1580], atol=1e-3)
    assert not found[1600:].any()


def test_a_cut_off_wav_is_refused_but_a_streamed_one_is_read(cli, folder, fitted):
    write_wav(8000)
    whole = (folder / "x.wav").read_bytes()
    unknown = struct.pack("<I", 2**32 - 1)
    (folder / "x.wav").write_bytes(whole[:4] + unknown + whole[8:40] + unknown + whole[44:])
    assert fitted("x.wav", ["t"]).shape == (800,)
    (folder / "x.wav").write_bytes(whole[:-100])
    assert "cut off" in cli("run", "m.onnx", "x.wav", status=1).stderr


@pytest.fixture
def classify(cli, folder):
    (folder / "m.onnx").write_bytes(identity_model([1, 3]))
    np.save("x.npy", np.float32([[0.2, 0.1, 0.7]]))

    def run(labels, source="x.npy", *options, status=0):
        (folder / "labels.txt").write_bytes(labels)
        return cli("run", "m.onnx", source, "--labels", "labels.txt", *options, status=status)

    return run


@pytest.mark.parametrize(
    "labels",
    [
        "cat\nred fox\ncafé\n".encode(),
        "cat \r\nred fox\r\ncafé\r\n\r\n".encode("utf-8-sig"),
        "cat\rred fox\rcafé".encode("utf-16"),
        "background\ncat\nred fox\ncafé".encode(),
        "0 cat\n2  café\n1\tred fox".encode(),
        "1: cat\n2: red fox\n3: café".encode(),
        "3\tcafé\n1\tcat\n2\tred fox".encode(),
        '"2","café"\n0,cat,,\n1,"red fox"'.encode(),
        "001.cat\n002.red fox\n003.café".encode(),
        "2 : café\n1) red fox\n0;cat".encode(),
        "1 background\n2 cat\n3 red fox\n4 café".encode(),
        "0,background\n1,cat\n2,red fox\n3,café".encode(),
    ],
)
def test_label_files_read_the_same(classify, labels):
    assert classify(labels).stdout == " 70.00%  café\n 20.00%  cat\n 10.00%  red fox\n"


def listed(classify, labels):
    top = json.loads(classify("\n".join(labels).encode(), "x.npy", "--json").stdout)["top"]
    return [answer["label"] for answer in sorted(top, key=lambda answer: answer["index"])]


@pytest.mark.parametrize(
    "labels",
    [
        "5 euro|10 euro|20 euro",
        "0|1|2",
        "3 stars|2 stars|1 star",
        "2 stars|1 star|0 stars",
        "0 people|1 person|2 people",
        "1 door|2 seats|3 wheeler",
        "3 wheeler|1 way|2 door",
        "007 agent|0 day|1 up",
        "0 day|1 up|3 wheeler",
        "1 up|1 way|2 door",
        "1:1|3:2|2:3",
        "0.5 l|1.5 l|2 l",
        "1. Liga|2. Liga|3. Liga",
    ],
)
def test_numbers_may_be_part_of_the_labels(classify, labels):
    assert listed(classify, labels.split("|")) == labels.split("|")


def test_only_the_index_is_taken_off(classify):
    assert listed(classify, ["2 .NET", "0 5 stars", "1 :)"]) == ["5 stars", ":)", ".NET"]
    assert listed(classify, ["0 cat", "2 dog"]) == ["cat", "", "dog"]


@pytest.mark.parametrize(
    ("labels", "word"),
    [
        (b"", "none"),
        (b"a\nb", "2 labels"),
        (b"a\nb\xe9\nc", "line 2"),
        (b"1 star\n2 stars", "2 labels"),
        (b"0: a\n2: b\n2: c", "line 3"),
        (b"2: a\n1: b\nO: c", "line 2"),
        (b"7: a\n0: b\n1: c", "line 2"),
    ],
)
def test_labels_that_do_not_fit_are_refused(classify, labels, word):
    assert word in classify(labels, status=1).stderr


def test_a_folder_goes_on_past_a_bad_file(classify, folder):
    (folder / "in/sub").mkdir(parents=True)
    np.save("in/a.npy", np.float32([[1, 0, 0]]))
    np.save("in/sub/c.npy", np.float32([[-3, 5, 2]]))
    for name in "b.npy", ".DS_Store":
        (folder / "in" / name).write_text("?")
    done = classify(b"x\ny\nz", "in", status=1)
    a, b, c = lines = list(map(json.loads, done.stdout.splitlines()))
    assert [line["file"] for line in lines] == ["in/a.npy", "in/b.npy", "in/sub/c.npy"]
    assert (a["top"][0]["label"], c["top"][0]["label"]) == ("x", "y")
    assert b["error"] in done.stderr and "1 of 3 files failed" in done.stderr
    assert json.loads(classify(b"x\ny\nz", "in", "--json", status=1).stdout) == lines


@pytest.mark.parametrize(
    ("model", "image", "labels", "answer"),
    [
        ("coral-mobilenet/tf2_mobilenet_v2_1.0_224_ptq.tflite", "photos/chelsea.png", None, "cat"),
        ("tflm-person/person_detect.tflite", "photos/astronaut.png", "empty\nperson", "person"),
        ("tflm-person/person_detect.tflite", "tflm-person/no_person.bmp", "empty\nperson", "empty"),
    ],
)
def test_real_classifiers(cli, folder, models, model, image, labels, answer):
    (folder / "labels.txt").write_text(
        labels or (models / "labels/imagenet_labels.txt").read_text()
    )
    assert (
        answer
        in cli("run", models / model, models / image, "--labels", "labels.txt", "--top", 1).stdout
    )
