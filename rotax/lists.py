"""Lists that a user writes as one word, such as 0,1,2."""


def split_list(text: str) -> list[str]:
    """The items in their order, without blanks or repeats."""
    return list(dict.fromkeys(item.strip() for item in text.split(",") if item.strip()))
