"""Reading and checking the arguments that a user gives."""

import numbers
from collections.abc import Sequence

from rotax.errors import UserError, unknown


def check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise unknown(name, value, choices)


def check_rate(rate: object) -> None:
    if not (isinstance(rate, numbers.Real) and 0 < float(rate) < 1):
        raise UserError(f"The false-alarm rate must lie between 0 and 1, such as 0.05; not {rate}.")


def check_image_size(image_size: int | None) -> None:
    if image_size is not None and image_size not in range(8, 1025):
        raise UserError(f"The image size must be a whole number from 8 to 1024, not {image_size!r}.")


def split_list(text: str) -> list[str]:
    """The items in their order, without blanks or repeats."""
    return list(dict.fromkeys(item.strip() for item in text.split(",") if item.strip()))
