"""Says when speech starts and stops in a stream of sound, a frame at a time, with Silero VAD.

arecord -t raw -f S16_LE -r 16000 | python examples/stream_audio.py silero_vad.onnx
"""

import argparse
import sys

import numpy as np
import rabbet

RATE, FRAME, OVERLAP = 16000, 512, 64
STARTS_OVER, STOPS_UNDER = 0.5, 0.35

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model")
model = rabbet.load(parser.parse_args().model, threads=1)

window = np.zeros((1, OVERLAP + FRAME), np.float32)
state = np.zeros((2, 1, 128), np.float32)
speaking, seconds = False, 0.0
while len(frame := sys.stdin.buffer.read(2 * FRAME)) == 2 * FRAME:
    window[0, :OVERLAP] = window[0, -OVERLAP:]
    window[0, OVERLAP:] = np.frombuffer(frame, "<i2") / 32768
    chance, state = model.run({"input": window, "state": state, "sr": RATE}).values()
    if speaking != (chance.item() > (STOPS_UNDER if speaking else STARTS_OVER)):
        speaking = not speaking
        print(f"{seconds:7.2f} s  {'speech' if speaking else 'silence'}", flush=True)
    seconds += FRAME / RATE
