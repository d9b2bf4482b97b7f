"""Prints `f2llm_pipeline/recipe/keywords.py`. Type checkers need it as source text."""

import textwrap

from f2llm_pipeline.recipe.documenting import option_doc
from f2llm_pipeline.recipe.options import OPTIONS
from f2llm_pipeline.recipe.teacher_options import MINE_OPTIONS, SCORE_OPTIONS

HEAD = '''\
"""The options as typed keywords. `make generated` writes this file."""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from os import PathLike
from typing import Literal, TypedDict
'''


def _class(head, options):
    lines = []
    for name, option in options.items():
        lines.append(f"{name}: {option.metadata['parser'].annotation}")
        lines += textwrap.wrap(f'"""{option_doc(option)}"""', 96)
    return f"\n\nclass {head}:\n" + "".join(f"    {line}\n" for line in lines)


def keywords():
    shared = {name: each for name, each in OPTIONS.items() if SCORE_OPTIONS.get(name) is each}

    def beyond(options, base):
        return {name: each for name, each in options.items() if name not in base}

    return (
        HEAD
        + _class("_ReadOptions(TypedDict, total=False)", shared)
        + _class("Options(_ReadOptions, total=False)", beyond(OPTIONS, shared))
        + _class("ScoreOptions(_ReadOptions, total=False)", beyond(SCORE_OPTIONS, shared))
        + _class("MineOptions(ScoreOptions, total=False)", beyond(MINE_OPTIONS, SCORE_OPTIONS))
    )


if __name__ == "__main__":
    print(keywords(), end="")
