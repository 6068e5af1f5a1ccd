"""The floating-point operations of a training, counted from the shapes of its network.

    python benchmarks/operations.py table-1a [--budget fast]

This prints the TFLOP of each row of an item, for a class of 5,000 images. Scoring and the optimiser are not counted.
"""

import argparse

from rotax.config.keys import BUDGETS
from rotax.config.planning import plan_of
from rotax.errors import UserError, exit_on_error
from rotax.experiments.cost import of_training
from rotax.experiments.reproduce.items import chosen_items, settings_of

IMAGES = 5000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("items", nargs="+", metavar="ITEM")
    parser.add_argument("--budget", choices=BUDGETS, default="cpu")
    arguments = parser.parse_args()
    for item in chosen_items(arguments.items):
        for row in item.rows:
            plan = plan_of(settings_of(row, arguments.budget, {}))
            if plan.task != "one_class":
                raise UserError(f"Only one-class training is counted, and the task of {item.name} is {plan.task}.")
            print(f"{item.name:24}{row.name:16}{of_training(plan, IMAGES) / 1e12:10.1f}", flush=True)


if __name__ == "__main__":
    with exit_on_error():
        main()
