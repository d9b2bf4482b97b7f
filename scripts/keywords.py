"""Prints `f2llm_pipeline/recipe/keywords.py`. Type checkers need it as source text."""

import textwrap

from f2llm_pipeline.recipe.documenting import option_doc
from f2llm_pipeline.recipe.options import OPTIONS

HEAD = '''\
"""The options as typed keywords. `make generated` writes this file from `options.py`."""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from os import PathLike
from typing import Literal, TypedDict


class Options(TypedDict, total=False):
'''


def keywords():
    lines = []
    for name, option in OPTIONS.items():
        lines.append(f"{name}: {option.metadata['parser'].annotation}")
        lines += textwrap.wrap(f'"""{option_doc(name)}"""', 96)
    return HEAD + "".join(f"    {line}\n" for line in lines)


if __name__ == "__main__":
    print(keywords(), end="")
