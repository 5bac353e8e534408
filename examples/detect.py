"""Draws a box around each face in a photograph, with UltraFace (version-RFB-320.onnx).

python examples/detect.py version-RFB-320.onnx people.jpg boxes.png
"""

import argparse

import numpy as np
import rabbet
from PIL import Image, ImageDraw, ImageOps

LEAST_SCORE, MOST_OVERLAP = 0.7, 0.3

parser = argparse.ArgumentParser(description=__doc__)
for name in "model", "photo", "out":
    parser.add_argument(name)
arguments = parser.parse_args()

photo = ImageOps.exif_transpose(Image.open(arguments.photo)).convert("RGBA")
photo = Image.alpha_composite(Image.new("RGBA", photo.size, "white"), photo).convert("RGB")
pixels = (np.asarray(photo.resize((320, 240)), np.float32) - 127) / 128
outputs = rabbet.load(arguments.model).run({"input": pixels.transpose(2, 0, 1)[None]})
scores, boxes = outputs["scores"][0, :, 1], outputs["boxes"][0] * (photo.size * 2)
areas = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1)

# Takes the best box, and drops those that overlap it, until no good one is left.
while scores[best := scores.argmax()] > LEAST_SCORE:
    box = [round(edge) for edge in boxes[best]]
    print(f"{scores[best]:4.0%}  {box}")
    ImageDraw.Draw(photo).rectangle(box, outline="lime", width=3)
    sides = np.minimum(boxes[:, 2:], boxes[best, 2:]) - np.maximum(boxes[:, :2], boxes[best, :2])
    common = sides.clip(0).prod(axis=1)
    scores[common >= MOST_OVERLAP * (areas + areas[best] - common)] = 0
photo.save(arguments.out)
