"""Parsers that turn an option's value, from Python or the command line, into one normal form.

Each raises ValueError with what it expected.
"""

import math
import numbers
import os
import re
from collections.abc import Callable, Iterable, Mapping
from fractions import Fraction
from typing import Any, TypeVar

T = TypeVar("T")
Parser = Callable[[Any], T]


def integer(least: int, most: int = 2**63 - 1) -> Parser[int]:
    def parse(value: Any) -> int:
        if isinstance(value, str | numbers.Integral) and not isinstance(value, bool):
            digits = str(value).replace("_", "").strip()
            if digits.removeprefix("-").isdecimal() and least <= int(digits) <= most:
                return int(digits)
        limit = "or more" if most == 2**63 - 1 else f"to {most:,}"
        raise ValueError(f"a whole number, {least} {limit}")

    return parse


def positive(most: float = math.inf) -> Parser[float]:
    def parse(value: Any) -> float:
        try:
            number = float(str(value))
        except ValueError:
            number = math.nan
        if not (0 < number <= most and math.isfinite(number)):
            raise ValueError("a number above 0" + (f", at most {most}" if most < math.inf else ""))
        return number

    return parse


def weight(value: Any) -> str:
    """A share as an exact fraction, so that 0.1 is one tenth."""
    try:
        # An exponent of many digits would take hours to write out.
        fraction = Fraction(-1 if re.search(r"[eE][-+]?[\d_]{4}", str(value)) else str(value))
    except (ValueError, ZeroDivisionError):
        fraction = Fraction(-1)
    if fraction < 0:
        raise ValueError("numbers or fractions, 0 or more")
    return str(fraction)


def one_of(*choices: str) -> Parser[str]:
    def parse(value: Any) -> str:
        if not isinstance(value, str) or value not in choices:
            raise ValueError("one of " + ", ".join(choices))
        return value

    return parse


def or_word(word: str, parser: Parser[T]) -> Parser[T | str]:
    def parse(value: Any) -> T | str:
        try:
            return word if isinstance(value, str) and value == word else parser(value)
        except ValueError as expected:
            raise ValueError(f'{expected}, or "{word}"') from None

    return parse


def flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("True or False")
    return value


def text(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ValueError("a name or a path")
    return str(os.fspath(value))


def list_of(parser: Parser[T]) -> Parser[tuple[T, ...]]:
    def parse(value: Any) -> tuple[T, ...]:
        if value is None:
            raise ValueError("a list, which may be empty")
        single = isinstance(value, str) or not isinstance(value, Iterable)
        return tuple(map(parser, [value] if single else value))

    return parse


def set_of(parser: Parser[str], may_be_empty: bool = True) -> Parser[tuple[str, ...]]:
    def parse(value: Any) -> tuple[str, ...]:
        items = tuple(sorted(set(list_of(parser)(value))))
        if not items and not may_be_empty:
            raise ValueError("at least one value")
        return items

    return parse


def mapping_to(parser: Parser[str]) -> Parser[tuple[str, ...]]:
    """A dict, or `key=value` strings, as sorted `key=value` strings."""

    def parse(value: Any) -> tuple[str, ...]:
        if isinstance(value, Mapping):
            value = [f"{key}={item}" for key, item in value.items()]
        pairs = set_of(text)(value)
        for key, _, item in (pair.rpartition("=") for pair in pairs):
            if not key:
                raise ValueError("pairs such as {'imdb': 'classification'} or imdb=classification")
            parser(item)
        return pairs

    return parse
