"""The time that ONNX files take for one frame on one thread, as a Markdown table. The first file is the baseline.

    python benchmarks/onnx_speed.py parts.onnx fast.onnx --frame photo.png

The files take turns, so that noise falls on all alike. The time is that of `session.run` for all outputs, without
decoding. It needs onnxruntime and Pillow, and not rotax.
"""

import argparse
import time
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image, ImageOps

WARM_UP_ROUNDS = 2


def open_on_one_thread(file: Path) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(file, options, providers=["CPUExecutionProvider"])


def read_batch(file: Path) -> np.ndarray:
    with Image.open(file) as image:
        return np.asarray(ImageOps.exif_transpose(image).convert("RGB"))[None]


def wall_and_cpu_seconds(session: onnxruntime.InferenceSession, images: np.ndarray) -> tuple[float, float]:
    wall, cpu = time.perf_counter(), time.thread_time()
    session.run(None, {"images": images})
    return time.perf_counter() - wall, time.thread_time() - cpu


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("files", nargs="+", type=Path, help="from rotax export")
    parser.add_argument("--frame", required=True, type=Path, help="a picture as the camera gives it")
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    images = read_batch(arguments.frame)
    sessions = [open_on_one_thread(file) for file in arguments.files]
    rounds = [
        [wall_and_cpu_seconds(session, images) for session in sessions]
        for _ in range(WARM_UP_ROUNDS + arguments.rounds)
    ]
    medians = np.median(rounds[WARM_UP_ROUNDS:], axis=0)
    print("| File | MB | Seconds | CPU seconds | Frames a second | Speed-up |\n|---|---:|---:|---:|---:|---:|")
    for file, (wall, cpu) in zip(arguments.files, medians, strict=True):
        megabytes, speed_up = file.stat().st_size / 1e6, medians[0, 0] / wall
        print(f"| `{file.name}` | {megabytes:.0f} | {wall:.3f} | {cpu:.3f} | {1 / wall:.1f} | {speed_up:.2f} |")


if __name__ == "__main__":
    main()
