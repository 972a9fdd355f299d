"""The error that users can fix, and the checks that raise it."""

from collections.abc import Collection


class InputError(ValueError):
    """A setting, dataset or file is wrong. The commands print the message without a traceback."""


def check_choice(name: str, value: object, allowed: Collection[object]) -> None:
    if not any(value == choice and type(value) is type(choice) for choice in allowed):
        raise InputError(f"{name} must be one of {', '.join(map(str, allowed))}; got {value!r}")


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false; got {value!r}")


def check_count(name: str, value: object, least: int = 1, *, auto: bool = False) -> None:
    if not (auto and value == "auto") and (type(value) is not int or value < least):
        either = "auto or " if auto else ""
        raise InputError(f"{name} must be {either}a whole number, at least {least}; got {value!r}")


def check_number(name: str, value: object, low: float, high: float, *, auto: bool = False) -> None:
    is_number = isinstance(value, int | float) and not isinstance(value, bool)
    if not (auto and value == "auto") and not (is_number and low <= value <= high):  # type: ignore[operator]
        either = "auto or " if auto else ""
        raise InputError(f"{name} must be {either}a number from {low:g} to {high:g}; got {value!r}")
