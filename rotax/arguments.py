"""Checks that the public classes and functions share, in their arguments' own names and not the config's."""

from collections.abc import Sequence

from rotax.errors import UserError, unknown


def check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise unknown(name, value, choices)


def check_image_size(image_size: int | None) -> None:
    if image_size is not None and image_size not in range(8, 1025):
        raise UserError(f"The image size must be a whole number from 8 to 1024, not {image_size!r}.")
