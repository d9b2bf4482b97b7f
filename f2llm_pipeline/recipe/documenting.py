"""Showing the options in a public call's signature and docstring, for `help` and notebooks."""

import inspect
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import Field
from typing import Any

from f2llm_pipeline.recipe.options import OPTIONS
from f2llm_pipeline.recipe.presets import PRESETS


class _Shown(str):
    """Appears in a signature without quotes."""

    def __repr__(self) -> str:
        return str(self)


def _set_by_presets(option: Field[Any]) -> bool:
    return option is OPTIONS.get(option.name) and any(option.name in p.options for p in PRESETS)


def option_help(option: Field[Any]) -> str:
    """An option's meaning and its default."""
    default = option.default
    shown = " ".join(default) or "none" if isinstance(default, tuple) else default
    unless = ", unless the config sets it" if _set_by_presets(option) else ""
    ending = "" if default is False or default is None else f" Default: {shown}{unless}."
    return f"{option.metadata['meaning']}{ending}"


def option_doc(option: Field[Any]) -> str:
    """The help, and the choices that a command line would show beside the flag."""
    choices = option.metadata["parser"].metavar.partition("{")[2].rstrip("}")
    return option_help(option) + (f" Choices: {choices.replace(',', ', ')}." if choices else "")


def shows[Function: Callable[..., Any]](
    options: Mapping[str, Field[Any]],
) -> Callable[[Function], Function]:
    """Spell out a function's `**options`."""
    keywords = [
        inspect.Parameter(
            name,
            inspect.Parameter.KEYWORD_ONLY,
            default=_Shown("<by config>") if _set_by_presets(option) else option.default,
            annotation=_Shown(option.metadata["parser"].annotation),
        )
        for name, option in options.items()
    ]
    described = [
        textwrap.fill(
            f"{name}: {option_doc(option)}", 92, initial_indent=" " * 4, subsequent_indent=" " * 8
        )
        for name, option in options.items()
    ]

    def decorate(function: Function) -> Function:
        signature = inspect.signature(function)
        own = [each for each in signature.parameters.values() if each.kind != each.VAR_KEYWORD]
        function.__dict__["__signature__"] = signature.replace(parameters=own + keywords)
        function.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Options:", *described])
        return function

    return decorate


def shows_options[Function: Callable[..., Any]](function: Function) -> Function:
    return shows(OPTIONS)(function)
