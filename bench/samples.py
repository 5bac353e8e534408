"""Seeded inputs that look like real ones, for calibrating a quantizer and for judging it."""

import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

# The middle of the face in the first photograph, and its height, in pixels.
FACE = 225, 125, 130


@cache
def _photographs(folder: Path) -> list[Any]:
    from PIL import Image
    from sklearn.datasets import load_sample_images

    own = [Image.open(folder / name) for name in ("astronaut.png", "chelsea.png", "rocket.jpg")]
    return [
        *(each.convert("RGB") for each in own),
        *map(Image.fromarray, load_sample_images().images),
    ]


def picture(
    random: Generator, folder: Path, size: tuple[int, int], faces: float = 0
) -> NDArray[np.float32]:
    """A crop, perhaps mirrored and dimmed, as [height, width, 3] in 0 to 1.

    So great a share of them is centred on a face.
    """
    photographs = _photographs(folder)
    if random.random() < faces:
        photo = photographs[0]
        side = FACE[2] * random.uniform(1.2, 2.5)
        left, top = (max(0, middle - side * random.uniform(0.4, 0.6)) for middle in FACE[:2])
    else:
        photo = photographs[random.integers(len(photographs))]
        side = min(photo.size) * random.uniform(0.4, 1)
        left, top = (random.uniform(0, extent - side) for extent in photo.size)
    crop = (
        np.asarray(photo.resize(size, box=(left, top, left + side, top + side)), np.float32) / 255
    )
    crop = crop[:, :: random.choice([1, -1])] * random.uniform(0.7, 1) * random.uniform(0.9, 1, 3)
    return np.ascontiguousarray(crop, np.float32)


def normalised(
    pixels: NDArray[np.float32],
    mean: float | Sequence[float] = 0,
    deviation: float | Sequence[float] = 1,
    planes: bool = True,
) -> NDArray[np.float32]:
    """A batch of one, whose channels come first if it has `planes`."""
    values = ((pixels - mean) / deviation)[None]
    return np.ascontiguousarray(values.transpose(0, 3, 1, 2) if planes else values, np.float32)


@cache
def _sentences() -> list[str]:
    from pydoc_data.topics import topics

    prose = " ".join(" ".join(topics.values()).split())
    return list(dict.fromkeys(re.findall(r"(?<=\. )[A-Z][\w ,;'()-]{40,300}\.", prose)))


def passage(random: Generator) -> str:
    """Twenty sentences of Python's manual."""
    sentences = _sentences()
    first = random.integers(len(sentences) - 20)
    return " ".join(sentences[first : first + 20])


def digit(random: Generator) -> NDArray[np.float32]:
    """One of scikit-learn's, enlarged to MNIST's size."""
    from PIL import Image
    from sklearn.datasets import load_digits

    small = random.choice(load_digits().images).astype(np.float32) / 16
    return np.pad(np.asarray(Image.fromarray(small).resize((20, 20))).clip(0, 1), 4)[None]
