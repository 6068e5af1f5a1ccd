"""What a user waits for, from starting a command to its end, and its peak memory. It needs Linux.

    python benchmarks/waits.py [JOB ...] [--beside COMMIT] [--images FOLDER] [--sizes 24 240]

Each job runs cold, with no compiled code stored, and then warm. With --beside, another commit of this clone takes turns
with the working tree, and each figure is followed by that commit's and their ratio. Without --images it makes
pictures of noise, and the experiment reads as many of CIFAR-10's. It imports neither tree, so that its own memory
does not count as theirs.
"""

import argparse
import compileall
import os
import shlex
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

CLONE = Path(__file__).resolve().parents[1]
NEW_IMAGES = 8
# At this budget training takes four steps, which leaves all that an experiment does besides.
EXPERIMENT = (
    "--config=cifar10_rai:smoke --config.data.classes=cat --config.data.max_train={size} --config.data.max_test={size}"
)
PYTHON_EXPERIMENT = (
    '"cifar10_rai:smoke", "python_runs", {{"data.classes": "cat", "data.max_train": {size}, "data.max_test": {size}}}'
)
FRAMES = """
import pathlib, statistics, timeit, rotax
rotax.tune_process()
detector, files = rotax.load("model"), sorted(pathlib.Path("new").iterdir())
print(statistics.median(timeit.timeit(lambda: detector.score_samples([file]), number=1) for file in files))
"""


class Job(NamedTuple):
    arguments: str  # Python's. It starts in a folder that holds `good/`, `new/`, `one/` and `odd/`.
    needs: str = ""  # The job whose output it reads.
    output: str = ""  # Which is deleted first.
    is_sized: bool = True  # Whether it depends on the number of images.
    times_itself: bool = False  # Whether it prints the seconds that count.


def in_python(call: str) -> str:
    return f"-c 'import rotax; rotax.{call}'"


JOBS = {
    "help": Job("-m rotax.cli --help", is_sized=False),
    "fit": Job("-m rotax.cli fit good --out=model {method}", output="model"),
    "score_one": Job("-m rotax.cli score model one", "fit"),
    "score": Job("-m rotax.cli score model good", "fit"),
    "test": Job("-m rotax.cli test model --normal=new --anomalous=odd", "fit"),
    "update": Job("-m rotax.cli update model --good=new --out=updated", "fit", "updated"),
    "export": Job("-m rotax.cli export model --out=model.onnx", "fit", "model.onnx"),
    "audit": Job("-m rotax.cli audit good --out=audit", output="audit"),
    "first_run": Job("-m rotax.main --workdir=digits --config=digits_rai", output="digits", is_sized=False),
    "experiment": Job(f"-m rotax.main --workdir=runs {EXPERIMENT}", output="runs"),
    "evaluate": Job("-m rotax.cli evaluate runs", "experiment"),
    "table": Job("-m rotax.cli table runs", "experiment"),
    # Only the command has test, export and table.
    "python_fit": Job(in_python('Detector().fit("good")')),
    "python_score": Job(in_python('load("model").score_samples("good")'), "fit"),
    "python_frame": Job(f"-c '{FRAMES}'", "fit", times_itself=True),
    "python_update": Job(in_python('load("model").partial_fit("new")'), "fit"),
    "python_audit": Job(in_python('audit("good")')),
    "python_experiment": Job(in_python(f"run_experiment({PYTHON_EXPERIMENT})"), output="python_runs"),
    "python_evaluate": Job(in_python('evaluate("runs")'), "experiment"),
}


class Cost(NamedTuple):
    seconds: float
    processor_seconds: float
    megabytes: float


class Tree(NamedTuple):
    """A version of rotax, with a folder for its work and its compiled code."""

    source: Path
    scratch: Path

    def run(self, job: Job, size: int, method: str, cold: bool = False) -> Cost:
        folder = self.scratch / str(size)
        if job.needs and not (folder / JOBS[job.needs].output).exists():
            self.run(JOBS[job.needs], size, method)
        if cold:
            shutil.rmtree(self.scratch / "cache", ignore_errors=True)
        if job.output:
            subprocess.run(["rm", "-rf", folder / job.output], check=True)
        caches = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
        downloads = {"HF_HOME": str(caches / "huggingface"), "ROTAX_DATA_DIR": str(caches / "rotax")}
        environment = downloads | dict(os.environ)
        environment |= {"PYTHONPATH": str(self.source), "XDG_CACHE_HOME": str(self.scratch / "cache")}
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        arguments = job.arguments.format(method=f"--method={method}" if method else "", size=size)
        command, log = [sys.executable, *shlex.split(arguments)], folder / "log"
        with log.open("w") as output:
            started = time.perf_counter()
            process = subprocess.Popen(command, cwd=folder, env=environment, stdout=output, stderr=output)
            _, process.returncode, usage = os.wait4(process.pid, 0)
            seconds = time.perf_counter() - started
        if process.returncode:
            raise SystemExit(f"{shlex.join(command)} failed in {self.source}:\n{log.read_text()}")
        if job.times_itself:
            seconds = float(log.read_text().split()[-1])
        return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def exported(commit: str, folder: Path) -> Path:
    archive = subprocess.run(["git", "archive", commit], cwd=CLONE, stdout=subprocess.PIPE, check=True).stdout
    subprocess.run(["tar", "-x"], cwd=folder, input=archive, check=True)
    return folder


def noise_files(folder: Path, count: int, seed: int = 0) -> list[Path]:
    folder.mkdir(exist_ok=True)
    rng, files = np.random.default_rng(seed), [folder / f"{index}.jpg" for index in range(count)]
    for file in files:
        Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8)).resize((256, 256)).save(file)
    return files


def lay_out(folder: Path, files: Sequence[Path], size: int) -> None:
    for name, chosen in {"good": files[:size], "new": files[-NEW_IMAGES:], "one": files[-1:]}.items():
        (folder / name).mkdir(parents=True, exist_ok=True)
        for file in chosen:
            shutil.copy(file, folder / name)
    noise_files(folder / "odd", size, seed=1)


def cell(figures: Sequence[float]) -> str:
    """The working tree's figure, and then any other commit's."""
    ours, *theirs = (format(figure, ",.0f" if figure >= 100 else ".3g") for figure in figures)
    return f"{ours} ({theirs[0]}: {figures[1] / figures[0]:.2f} x)" if theirs else ours


def print_row(name: str, size: object, start: str, rounds: Sequence[Sequence[Cost]]) -> None:
    """From each round's cost in each tree."""
    medians = [map(statistics.median, zip(*of_tree, strict=True)) for of_tree in zip(*rounds, strict=True)]
    print(f"| {name} | {size} | {start} | {' | '.join(map(cell, zip(*medians, strict=True)))} |", flush=True)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", default=list(JOBS), metavar="JOB", help=f"of {', '.join(JOBS)}")
    parser.add_argument("--beside", metavar="COMMIT")
    parser.add_argument("--images", type=Path, metavar="FOLDER", help="of good images alone")
    parser.add_argument("--sizes", type=int, nargs="+", default=[24, 240], help="numbers of images (default 24 240)")
    parser.add_argument("--rounds", type=int, default=1, help="warm runs, of which the median counts (default 1)")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="a new one for the outputs, which later jobs reuse")
    parser.add_argument("--method", help="of the fit")
    arguments = parser.parse_args()
    if unknown := set(arguments.jobs) - set(JOBS):
        parser.error(f"there is no job {', '.join(unknown)}")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    with tempfile.TemporaryDirectory() as temporary:
        scratch, count = (arguments.keep or Path(temporary)).absolute(), max(arguments.sizes) + NEW_IMAGES
        scratch.mkdir(exist_ok=True)
        files = sorted(arguments.images.iterdir()) if arguments.images else noise_files(scratch, count)
        if len(files) < count:
            raise SystemExit(f"That takes {count} images, and {arguments.images} has {len(files)}. Lower --sizes.")
        trees = [Tree(CLONE, scratch / "ours")]
        if arguments.beside:
            trees.append(Tree(exported(arguments.beside, Path(temporary)), scratch / "theirs"))
        for tree in trees:
            compileall.compile_dir(tree.source / "rotax", quiet=1)  # As pip does.
            for size in arguments.sizes:
                lay_out(tree.scratch / str(size), files, size)

        print("| Job | Images | Start | Seconds | Processor seconds | Peak MB |\n|---|--:|---|--:|--:|--:|")
        for name in arguments.jobs:
            job = JOBS[name]
            for size in arguments.sizes if job.is_sized else arguments.sizes[:1]:
                first = [tree.run(job, size, arguments.method, cold=True) for tree in trees]
                print_row(name, size if job.is_sized else "", "cold", [first])
                later = [[tree.run(job, size, arguments.method) for tree in trees] for _ in range(arguments.rounds)]
                if later:
                    print_row(name, size if job.is_sized else "", "warm", later)


if __name__ == "__main__":
    main()
