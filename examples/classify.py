"""Names what a photograph shows, with a quantized MobileNet that takes uint8 pixels.

python examples/classify.py mobilenet.tflite labels.txt cat.jpg
"""

import argparse
from pathlib import Path

import numpy as np
import rabbet
from PIL import Image, ImageOps

parser = argparse.ArgumentParser(description=__doc__)
for name in "model", "labels", "photo":
    parser.add_argument(name, type=Path)
arguments = parser.parse_args()

model = rabbet.load(arguments.model)
[source], [result] = model.inputs, model.outputs
_, height, width, _ = source.stored_shape
photo = ImageOps.exif_transpose(Image.open(arguments.photo)).convert("RGBA")
photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo).convert("RGB")
pixels = np.asarray(ImageOps.fit(photo, (width, height)))

stored = model.run({source.name: pixels[None]})[result.name][0]
scale, zero_point = result.quantization or (1, 0)
scores = (stored.astype(np.float32) - zero_point) * scale

labels = arguments.labels.read_text("utf-8-sig").splitlines()
for index in np.argsort(-scores)[:3]:
    print(f"{scores[index]:4.0%}  {labels[index]}")
