"""Showing the options in a public call's signature and docstring, for `help` and notebooks."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

from f2llm_pipeline.recipe.options import OPTIONS, Recipe
from f2llm_pipeline.recipe.presets import PRESETS

Function = TypeVar("Function", bound=Callable[..., Any])


class _Shown(str):
    """Appears in a signature without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _set_by_presets(name: str) -> bool:
    return any(name in preset.options for preset in PRESETS)


def option_help(name: str) -> str:
    """An option's meaning and its default."""
    default = Recipe().as_dict()[name]
    shown = " ".join(default) or "none" if isinstance(default, list) else default
    unless = ", unless the config sets it" if _set_by_presets(name) else ""
    ending = "" if default is False else f" Default: {shown}{unless}."
    return f"{OPTIONS[name].metadata['meaning']}{ending}"


def option_doc(name: str) -> str:
    """The help, and the choices that a command line would show beside the flag."""
    choices = OPTIONS[name].metadata["parser"].metavar.partition("{")[2].rstrip("}")
    return option_help(name) + (f" Choices: {choices.replace(',', ', ')}." if choices else "")


def shows_options(function: Function) -> Function:
    """Spell out a function's `**options`."""
    signature = inspect.signature(function)
    own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
    keywords = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=_Shown("<by config>") if _set_by_presets(name) else option.default,
            annotation=_Shown(option.metadata["parser"].annotation),
        )
        for name, option in OPTIONS.items()
    ]
    described = (
        textwrap.fill(
            f"{name}: {option_doc(name)}", 92, initial_indent=" " * 4, subsequent_indent=" " * 8
        )
        for name in OPTIONS
    )
    function.__dict__["__signature__"] = signature.replace(parameters=own + keywords)
    function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Options:", *described])
    return function
