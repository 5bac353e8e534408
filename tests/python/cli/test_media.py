"""The command on pictures, sound, label files and folders."""

import json
import os
import struct
import subprocess
import wave
from pathlib import Path

import numpy as np
import pytest
import soundfile
import tifffile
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


@pytest.fixture
def refusal(cli, folder):
    """The one line with which a file is refused."""

    def refuse(content, shape, *options):
        (folder / "m.onnx").write_bytes(identity_model(shape))
        (folder / "bad").write_bytes(content)
        [line] = cli("run", "m.onnx", "bad", *options, status=1).stderr.splitlines()
        return line

    return refuse


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [(mode, "png") for mode in ["RGB", "RGBA", "L", "LA", "P", "1"]]
    + [(mode, "bmp") for mode in ["RGB", "L", "P"]]
    + [(mode, "jpg") for mode in ["RGB", "L", "CMYK"]]
    + [(mode, "webp") for mode in ["RGB", "L"]]
    + [(mode, "tif") for mode in ["RGB", "RGBX", "L", "P", "1", "CMYK"]],
)
def test_each_kind_of_image_reads_as_pillow_reads_it(fitted, mode, suffix):
    PHOTO.convert(mode).save(file := f"x.{suffix}", subsampling=0, progressive=True)
    expected = np.asarray(Image.open(file).convert("RGB"), int)
    found = fitted(file, [1, "h", "w", 3], dtype=np.uint8)[0]
    assert np.abs(found - expected).max() <= (2 if suffix == "jpg" else 0)


@pytest.mark.parametrize(
    ("mode", "compression"),
    [("RGB", name) for name in ["tiff_lzw", "tiff_adobe_deflate", "packbits", "jpeg", "lzma"]]
    + [("YCbCr", "jpeg"), ("P", "tiff_lzw"), ("1", "group4")],
)
def test_a_compressed_tiff_of_several_strips(fitted, mode, compression):
    PHOTO.resize((40, 70)).convert(mode).save("x.tif", compression=compression, strip_size=200)
    expected = np.asarray(Image.open("x.tif").convert("RGB"))
    np.testing.assert_array_equal(fitted("x.tif", ["h", "w", 3], dtype=np.uint8), expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("planes", ["contig", "separate"])
@pytest.mark.parametrize(
    "layout",
    [
        {"rowsperstrip": 8, "byteorder": ">", "compression": "zlib", "predictor": True},
        {"tile": (16, 32), "bigtiff": True},
    ],
)
def test_a_tiff_keeps_every_bit_in_any_layout(fitted, dtype, planes, layout):
    rgba = random_array((37, 50, 4), dtype)
    stored = rgba if planes == "contig" else rgba.transpose(2, 0, 1)
    tifffile.imwrite("x.tif", stored, photometric="rgb", planarconfig=planes, **layout)
    np.testing.assert_allclose(fitted("x.tif", [37, 50, 4]), rgba / np.iinfo(dtype).max, atol=1e-6)


def test_a_tiff_may_be_inverted_premultiplied_or_a_tiled_palette(fitted):
    grey = random_array((37, 50), np.uint16)
    tifffile.imwrite("x.tif", grey, photometric="miniswhite")
    np.testing.assert_allclose(fitted("x.tif", [37, 50]), 1 - grey / 65535, atol=1e-6)
    tifffile.imwrite("x.tif", np.dstack([grey // 3] * 3 + [grey]), extrasamples=["assocalpha"])
    over_white = (grey // 3 + (65535 - grey)) / 65535
    np.testing.assert_allclose(fitted("x.tif", [37, 50]), over_white, atol=1 / 65535)
    palette, indices = random_array((3, 256), np.uint8), np.uint8(grey >> 8)
    tifffile.imwrite("x.tif", indices, colormap=palette * np.uint16(257), tile=(16, 16))
    np.testing.assert_array_equal(fitted("x.tif", [3, 37, 50], dtype="u1"), palette[:, indices])


@pytest.mark.parametrize(
    ("pixels", "word"),
    [(np.float32(PIXELS), "unsigned"), (np.int16(PIXELS), "unsigned"), (PIXELS, "3 channel")],
)
def test_a_tiff_of_measurements_is_refused(refusal, pixels, word):
    tifffile.imwrite("x.tif", pixels, photometric="minisblack", planarconfig="contig")
    assert word in refusal(Path("x.tif").read_bytes(), [6, 9, 3])


def test_a_fourth_sample_that_no_tag_declares_is_alpha(fitted):
    """As OpenCV writes it."""
    Image.fromarray(random_array((6, 9, 4), np.uint8)).save(file := Path("x.tif"))
    extra_samples, private = (struct.pack("<HHI", tag, 3, 1) for tag in (338, 65000))
    assert extra_samples in file.read_bytes()
    file.write_bytes(file.read_bytes().replace(extra_samples, private))
    np.testing.assert_array_equal(fitted(file, [6, 9, 4], dtype=np.uint8), Image.open(file))


def test_a_tiff_that_would_give_other_colours_or_only_a_preview_is_refused(refusal):
    tifffile.imwrite(file := Path("x.tif"), PIXELS, photometric="cielab")
    assert "Lab" in refusal(file.read_bytes(), [6, 9, 3])
    with tifffile.TiffWriter(file) as raw:
        raw.write(PIXELS[::3, ::3], photometric="rgb", subfiletype=1, subifds=1)
        raw.write(PIXELS)
    assert "preview" in refusal(file.read_bytes(), [6, 9, 3])


@pytest.mark.parametrize("suffix", ["webp", "tif"])
def test_several_frames_give_the_first(fitted, suffix):
    PHOTO.save(f"x.{suffix}", save_all=True, append_images=[ImageOps.invert(PHOTO)], lossless=True)
    np.testing.assert_array_equal(fitted(f"x.{suffix}", [6, 9, 3], dtype=np.uint8), PIXELS)


def test_a_large_jpeg_is_never_held_whole(cli, folder, fitted):
    Image.fromarray(random_array((300, 400, 3), np.uint8)).resize((4000, 3000)).save("x.jpg")
    planes = [plane.convert("F") for plane in Image.open("x.jpg").split()]
    smaller = [plane.resize((224, 224), Image.Resampling.BILINEAR) for plane in planes]
    np.testing.assert_allclose(fitted("x.jpg", [3, 224, 224]), np.array(smaller) / 255, atol=1e-5)
    small, large = (
        json.loads(cli("bench", "m.onnx", file, "--runs=1", "--json").stdout)["peak_rss_bytes"]
        for file in ("photo.png", "x.jpg")
    )
    assert large - small < 4000 * 3000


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
    if form in ("RGBA.tif", "LA.tif", "lossy.webp", "lossless.webp"):
        image.convert("LA" if form == "LA.tif" else "RGBA").save(form, lossless="less" in form)
        return form, np.asarray(Image.open(form).convert("RGBA")) / 255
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


@pytest.mark.parametrize(
    "form",
    ["RGBA", "LA", "P", "RGB", "L", "16 bits", "BMP", 56, 124]
    + ["RGBA.tif", "LA.tif", "lossy.webp", "lossless.webp"],
)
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
    ("orientation", "suffix"), [*((n, "png") for n in range(1, 9)), (6, "jpg"), (7, "webp")]
)
def test_exif_turns_the_image(fitted, orientation, suffix):
    exif = Image.Exif()
    exif[0x112] = orientation
    PHOTO.save(file := f"x.{suffix}", exif=exif, subsampling=0)
    expected = np.asarray(ImageOps.exif_transpose(Image.open(file)), int)
    assert np.abs(fitted(file, ["h", "w", 3], dtype=np.uint8) - expected).max() <= 2


@pytest.mark.parametrize("orientation", [2, 4, 6, 7])
@pytest.mark.parametrize("mode", ["L", "P"])
def test_a_tiff_is_turned_before_it_is_stretched(fitted, orientation, mode):
    exif = Image.Exif()
    exif[0x112] = orientation
    for file in "x.png", "x.tif":
        PHOTO.convert("L").convert(mode).save(file, exif=exif)
    upright = ImageOps.exif_transpose(Image.open("x.png")).convert("L").convert("F")
    expected = np.asarray(upright.resize((4, 11), Image.Resampling.BILINEAR)) / 255
    np.testing.assert_allclose(fitted("x.tif", [11, 4]), expected, atol=1e-5)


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


def noise_as(suffix, **options):
    Image.fromarray(random_array((64, 64, 3), np.uint8)).save(file := f"x.{suffix}", **options)
    return Path(file).read_bytes()


def with_a_hole(content):
    middle = len(content) // 2
    return content[:middle] + bytes(1000) + content[middle + 1000 :]


@pytest.mark.parametrize(
    ("suffix", "options"),
    [(suffix, {}) for suffix in ["png", "jpg", "bmp", "webp", "tif"]]
    + [("jpg", {"progressive": True}), ("tif", {"compression": "tiff_lzw"})],
)
def test_a_cut_off_image_is_refused(refusal, suffix, options):
    whole = noise_as(suffix, **options)
    for length in 20, len(whole) // 2, len(whole) - 300:
        assert f"cut off after {length} bytes" in refusal(whole[:length], [1, 3, 6, 9])


@pytest.mark.parametrize(
    ("suffix", "options"),
    [("png", {}), ("jpg", {"quality": 95}), ("jpg", {"quality": 95, "progressive": True})]
    + [("tif", {"compression": name}) for name in ["tiff_adobe_deflate", "tiff_lzw"]],
)
def test_a_damaged_image_is_refused(refusal, suffix, options):
    assert "damaged" in refusal(with_a_hole(noise_as(suffix, **options)), [1, 3, 6, 9])


@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_jpeg_data_that_ends_early_is_not_made_up(refusal, suffix):
    content = bytearray(noise_as(suffix, compression="jpeg"))
    content[len(content) // 2 : len(content) // 2 + 2] = b"\xff\xd9"
    assert "premature end" in refusal(content, [1, 3, 6, 9])


def test_padding_in_a_jpeg_is_no_damage(fitted):
    whole = noise_as("jpg")
    expected = fitted("x.jpg", [64, 64, 3])
    Path("x.jpg").write_bytes(whole[:-2] + bytes(100) + whole[-2:] + b"a trailer")
    np.testing.assert_array_equal(fitted("x.jpg", [64, 64, 3]), expected)


@pytest.mark.parametrize("suffix", ["jpg", "webp", "tif"])
def test_an_image_past_the_limit_is_refused(refusal, suffix):
    Image.new("RGB", (600, 500)).save(file := Path(f"x.{suffix}"), compression="tiff_lzw")
    line = refusal(file.read_bytes(), [6, 9, 3], "--limit=unpacked_bytes=1000000")
    assert "600x500 pixels" in line and "past the limit" in line


def test_the_tiles_of_a_tiff_count_towards_the_limit(refusal):
    tifffile.imwrite("x.tif", PIXELS, tile=(1024, 1024), compression="zlib")
    content = Path("x.tif").read_bytes()
    assert "past the limit" in refusal(content, [6, 9, 3], "--limit=unpacked_bytes=1000000")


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


def sound_as(suffix, rate=44100, **options):
    """Two seconds of stereo noise, after silence so that an MP3's frames differ in size."""
    noise = np.random.default_rng(0).uniform(-0.5, 0.5, (2 * rate, 2))
    noise[: rate // 2] = 0
    soundfile.write(file := f"x.{suffix}", noise, rate, **options)
    return Path(file).read_bytes()


@pytest.mark.parametrize("options", [{"format": "RF64"}, {"endian": "BIG"}])
def test_the_other_kinds_of_wav_are_refused_if_cut_off(fitted, refusal, options):
    whole = sound_as("wav", **options)
    np.testing.assert_array_equal(fitted("x.wav", ["t"]), soundfile.read("x.wav")[0].mean(axis=1))
    assert "cut off" in refusal(whole[:-100], ["t"])


ID3_FIRST = b"ID3\3\0\0\0\0\1\2" + bytes(130)
ID3_LAST = b"TAG" + bytes(125)


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        ("flac", {}),
        ("flac", {"subtype": "PCM_24"}),
        ("mp3", {}),
        ("mp3", {"rate": 16000, "bitrate_mode": "CONSTANT", "compression_level": 0.5}),
    ],
)
def test_compressed_sound_reads_as_soundfile_reads_it(fitted, suffix, options):
    content = sound_as(suffix, **options)
    expected = soundfile.read(f"x.{suffix}")[0].mean(axis=1)
    for variant in content, ID3_FIRST * 2 + content + ID3_LAST:
        Path("sound").write_bytes(variant)
        np.testing.assert_allclose(fitted("sound", ["t"]), expected, atol=1e-6)


def without_length(mp3):
    """The first frame holds no sound, but the length."""
    return mp3[mp3.index(mp3[:2], mp3.index(b"LAME")) :]


def test_an_mp3_that_states_no_length_is_read_to_its_end(fitted, refusal):
    content = without_length(sound_as("mp3"))
    Path("sound").write_bytes(content + ID3_LAST)
    found, expected = fitted("sound", ["t"]), soundfile.read("x.mp3")[0].mean(axis=1)
    delay = 576 + 529  # The encoder's and the decoder's.
    np.testing.assert_allclose(found[delay : delay + len(expected)], expected, atol=1e-6)
    assert "cut off" in refusal(content[:-50], ["t"])
    assert "damaged" in refusal(with_a_hole(content), ["t"])


def test_zeros_around_an_mp3_are_padding(fitted):
    Path("sound").write_bytes(content := without_length(sound_as("mp3")))
    expected = fitted("sound", ["t"])
    Path("sound").write_bytes(bytes(417) + content + bytes(300) + ID3_LAST)
    np.testing.assert_array_equal(fitted("sound", ["t"]), expected)


@pytest.mark.parametrize("gap", [bytes(300), b"LYRICSBEGINxx000013LYRICS200" + ID3_LAST])
def test_sound_after_a_gap_in_an_mp3_is_not_dropped(fitted, refusal, gap):
    content = sound_as("mp3")
    assert "gap" in refusal(content + gap + content, ["t"])
    Path("sound").write_bytes(content + gap + np.random.default_rng(0).bytes(100_000))
    assert len(fitted("sound", ["t"])) == soundfile.info("x.mp3").frames


def test_an_mp3_may_count_the_frame_of_its_header(fitted):
    content = bytearray(sound_as("mp3"))
    content[content.index(b"Xing") + 11] += 1
    Path("sound").write_bytes(content)
    expected = soundfile.read("x.mp3")[0].mean(axis=1)
    np.testing.assert_allclose(fitted("sound", ["t"])[: len(expected)], expected, atol=1e-6)


def test_a_streamed_flac_states_no_length(fitted):
    content = sound_as("flac")
    Path("sound").write_bytes(content[:22] + bytes(4) + content[26:])
    np.testing.assert_array_equal(fitted("sound", ["t"]), fitted("x.flac", ["t"]))


def test_joined_flac_files_are_refused(refusal):
    assert "several FLAC streams" in refusal(sound_as("flac") * 2, ["t"])


def test_joined_mp3_files_are_read_whole_if_their_rates_agree(fitted, refusal):
    content = sound_as("mp3")
    Path("sound").write_bytes((ID3_FIRST + content + ID3_LAST) * 2)
    assert len(fitted("sound", ["t"])) >= 4 * 44100
    assert "changes its rate" in refusal(content + sound_as("mp3", rate=32000), ["t"])


@pytest.mark.parametrize("suffix", ["flac", "mp3"])
def test_compressed_sound_that_is_cut_off_damaged_or_too_long_is_refused(refusal, suffix):
    whole = sound_as(suffix)
    for length in len(whole) // 2, len(whole) - 50:
        assert "cut off" in refusal(whole[:length], ["t"])
    assert suffix.upper() in refusal(whole[:20], ["t"])
    assert "damaged" in refusal(with_a_hole(whole), ["t"])
    soundfile.write(file := Path(f"x.{suffix}"), np.zeros(200_000), 44100)
    assert "past the limit" in refusal(file.read_bytes(), ["t"], "--limit=unpacked_bytes=1000000")


@pytest.mark.parametrize(("old", "new"), [(44100, 16000), (48000, 8000), (8000, 22050)])
def test_resampling_keeps_length_and_time_and_drops_what_would_alias(fitted, old, new):
    time = np.arange(10 * old + 1) / old
    too_high = np.sin(2 * np.pi * 0.55 * new * time) if new < old else 0
    soundfile.write("x.wav", (np.sin(2 * np.pi * 1234 * time) + too_high) / 2, old, "FLOAT")
    found = fitted("x.wav", ["t"], f"--sample-rate={new}")
    assert len(found) == 10 * new + -(-new // old)
    expected = np.sin(2 * np.pi * 1234 * np.arange(len(found)) / new) / 2
    np.testing.assert_allclose(found[500:-500], expected[500:-500], atol=1e-5)


def test_rates_that_are_too_far_apart_are_refused(refusal):
    assert "44100 Hz to 1 Hz" in refusal(sound_as("wav"), ["t"], "--sample-rate=1")


def test_openmp_settings_leave_the_command_its_cores(command, folder):
    """The resampler's library brings OpenMP's runtime."""
    (folder / "m.onnx").write_bytes(identity_model([6, 9, 3]))
    os.mkfifo("pipe")
    run = [command, "run", "m.onnx", "pipe", "--threads=1"]
    binding = os.environ | {"OMP_PROC_BIND": "true"}
    with subprocess.Popen(run, env=binding) as process, open("pipe", "wb") as pipe:
        cores = os.sched_getaffinity(process.pid)
        PHOTO.save(pipe, "PNG")
    assert cores == os.sched_getaffinity(0)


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
