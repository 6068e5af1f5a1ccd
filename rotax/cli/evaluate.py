"""Score an experiment's runs afresh from their Orbax checkpoints, and print them as JSON.

  rotax evaluate runs/cifar10_rai-cpu --viewpoints fixed,anchor,random
  rotax evaluate runs/cifar10_rai-cpu/stages/STAGE/checkpoints/STEP --score knn

Each run is evaluated with the settings that it was trained with. Nothing in the workdir changes.
"""

import argparse
import json

from rotax.cli.options import add_plugin_option, start_jax


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("workdir", metavar="FOLDER", help="a workdir or its URL, or one run's or checkpoint's folder")
    parser.add_argument("--step", type=int, metavar="N", help="the checkpoint's step (default: the newest)")
    parser.add_argument("--viewpoints", metavar="LIST", help="such as fixed,anchor (default: the run's own)")
    parser.add_argument("--score", metavar="NAME", help="a score.detector, such as knn (default: the run's own)")
    parser.add_argument("--data-dir", metavar="DIR", help="where the data set lies now, if it has moved")
    add_plugin_option(parser)


def run(arguments: argparse.Namespace) -> None:
    start_jax(arguments.plugin)
    from rotax.experiments.evaluation import evaluate

    runs = evaluate(
        arguments.workdir, arguments.step, arguments.viewpoints, data_dir=arguments.data_dir, score=arguments.score
    )
    print(json.dumps({"runs": runs}, indent=1))
