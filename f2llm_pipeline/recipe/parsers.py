"""Parsers that turn an option's value, from Python or the command line, into one normal form."""

import math
import numbers
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fractions import Fraction
from typing import Any


@dataclass(frozen=True)
class Parser:
    parse: Callable[[Any], Any]  # raises ValueError with what it expected
    annotation: str  # the Python types that it takes
    metavar: str  # what it takes on the command line


def integer(least: int, most: int = 2**63 - 1) -> Parser:
    def parse(value: Any) -> int:
        if isinstance(value, str | numbers.Integral) and not isinstance(value, bool):
            digits = str(value).replace("_", "").strip()
            if digits.removeprefix("-").isdecimal() and least <= int(digits) <= most:
                return int(digits)
        limit = "or more" if most == 2**63 - 1 else f"to {most:,}"
        raise ValueError(f"a whole number, {least} {limit}")

    return Parser(parse, "int", "N")


def _number(value: Any, expected: str = "a number") -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(str(value))):
            return number
    raise ValueError(expected)


def positive(most: float = math.inf) -> Parser:
    def parse(value: Any) -> float:
        expected = "a number above 0" + (f", at most {most}" if most < math.inf else "")
        if not 0 < (number := _number(value, expected)) <= most:
            raise ValueError(expected)
        return number

    return Parser(parse, "float", "X")


def _weight(value: Any) -> str:
    """A share as an exact fraction, so that 0.1 is one tenth."""
    try:
        # An exponent of many digits would take hours to write out.
        fraction = Fraction(-1 if re.search(r"[eE][-+]?[\d_]{4}", str(value)) else str(value))
    except ValueError, ZeroDivisionError:
        fraction = Fraction(-1)
    if fraction < 0:
        raise ValueError("numbers or fractions, 0 or more")
    return str(fraction)


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("True or False")
    return value


def _text(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ValueError("a name or a path")
    return str(os.fspath(value))


def _prompt(value: Any) -> str | None:
    if value is not None and not isinstance(value, str):
        raise ValueError("a text, which may be empty")
    return value


NUMBER = Parser(_number, "float", "X")
PROMPT = Parser(_prompt, "str | None", "TEXT")
WEIGHT = Parser(_weight, "float | str | Fraction", "W")
FLAG = Parser(_flag, "bool", "")
NAME = Parser(_text, "str", "NAME")
PATH = Parser(_text, "str | PathLike[str]", "PATH")


def one_of(*choices: str) -> Parser:
    def parse(value: Any) -> str:
        if not isinstance(value, str) or value not in choices:
            raise ValueError("one of " + ", ".join(choices))
        return value

    # Not a Literal, which would refuse a name that a program holds in a variable.
    return Parser(parse, "str", "{" + ",".join(choices) + "}")


def or_word(word: str, other: Parser) -> Parser:
    def parse(value: Any) -> Any:
        try:
            return word if isinstance(value, str) and value == word else other.parse(value)
        except ValueError as expected:
            raise ValueError(f'{expected}, or "{word}"') from None

    return Parser(parse, f'{other.annotation} | Literal["{word}"]', f"{other.metavar}|{word}")


def list_of(item: Parser) -> Parser:
    def parse(value: Any) -> tuple[Any, ...]:
        if value is None:
            raise ValueError("a list, which may be empty")
        single = isinstance(value, str) or not isinstance(value, Iterable)
        return tuple(map(item.parse, [value] if single else value))

    return Parser(parse, f"{item.annotation} | Iterable[{item.annotation}]", item.metavar)


def set_of(item: Parser, may_be_empty: bool = True) -> Parser:
    listed = list_of(item)

    def parse(value: Any) -> tuple[str, ...]:
        items = tuple(sorted(set(listed.parse(value))))
        if not items and not may_be_empty:
            raise ValueError("at least one value")
        return items

    return Parser(parse, listed.annotation, listed.metavar)


def mapping_to(item: Parser) -> Parser:
    """A dict, or `key=value` strings, as sorted `key=value` strings."""

    def parse(value: Any) -> tuple[str, ...]:
        if isinstance(value, Mapping):
            value = [f"{key}={each}" for key, each in value.items()]
        pairs: tuple[str, ...] = set_of(NAME).parse(value)
        for key, _, each in (pair.rpartition("=") for pair in pairs):
            if not key:
                raise ValueError(f"a dict, or pairs of the form NAME={item.metavar}")
            item.parse(each)
        return pairs

    return Parser(parse, f"Mapping[str, {item.annotation}]", f"NAME={item.metavar}")


def weights_or_rule(configs: Sequence[str]) -> Parser:
    """Weights by name, as `mapping_to` gives them, or the one word of a rule that finds them."""
    weights, rules = mapping_to(WEIGHT), ("natural", *(f"like:{name}" for name in configs))

    def parse(value: Any) -> tuple[str, ...]:
        words = value if isinstance(value, Mapping) else list_of(NAME).parse(value)
        if isinstance(words, tuple) and len(words) == 1 and words[0] in rules:
            return words
        try:
            pairs = [pair.rpartition("=") for pair in weights.parse(words)]
        except ValueError:
            raise ValueError(
                'a weight of 0 or more for each source, as in NAME=3, or "natural", or '
                f'"like:CONFIG" with one of {", ".join(configs)}'
            ) from None
        return tuple(f"{name}={_weight(weight)}" for name, _, weight in pairs)

    annotation = f"Mapping[str, {WEIGHT.annotation}] | str"
    return Parser(parse, annotation, weights.metavar)


def columns_by_role(roles: Sequence[str]) -> Parser:
    """A dict, or `role=column` strings. Only positives and negatives may have several columns."""

    def parse(value: Any) -> tuple[str, ...]:
        if isinstance(value, Mapping):
            listed = list_of(Parser(str, "", "")).parse
            value = [
                f"{role}={name}" for role, names in value.items() for name in listed(names or "")
            ]
        pairs = dict.fromkeys(list_of(NAME).parse(value))
        named = Counter(pair.partition("=")[0] if "=" in pair else "" for pair in pairs)
        if not named.keys() <= set(roles):
            raise ValueError(f"pairs of the form ROLE=COLUMN. The roles are {', '.join(roles)}")
        if any(n > 1 for role, n in named.items() if role not in ("positives", "negatives")):
            raise ValueError("one column for each role other than positives and negatives")
        return tuple(sorted(pairs, key=lambda pair: pair.partition("=")[0]))

    return Parser(parse, "Mapping[str, str | Iterable[str] | None]", "ROLE=COLUMN")
