"""The command line's arguments. The recipe's options become flags by themselves."""

import argparse
import re
from collections.abc import Iterable, Mapping
from dataclasses import Field, fields
from typing import Any, NoReturn

from f2llm_pipeline import __version__
from f2llm_pipeline.base.errors import printable
from f2llm_pipeline.recipe.documenting import option_help
from f2llm_pipeline.recipe.options import OPTION_GROUPS, OPTIONS, ReadOptions
from f2llm_pipeline.recipe.presets import PRESET_BY_NAME
from f2llm_pipeline.recipe.teacher_options import MINE_OPTIONS, MiningOptions, TeacherOptions

_NAMES = ", ".join(PRESET_BY_NAME)


class _Once(argparse.Action):
    """argparse would silently keep the last of two values."""

    def __call__(self, parser: Any, namespace: Any, value: Any, flag: Any = None) -> None:
        if flag and hasattr(namespace, self.dest):
            parser.error(f"{flag} takes one value, and was given twice")
        setattr(namespace, self.dest, value)


class _Values(argparse.Action):
    """Collects `--flag a b`, `--flag a,b` and `--flag a --flag b` alike."""

    def __call__(self, _: Any, namespace: Any, values: Any, __: Any = None) -> None:
        if not re.search("PATH|COLUMN", str(self.metavar)):  # those may hold commas
            values = [part for value in values for part in value.split(",") if part]
        setattr(namespace, self.dest, getattr(namespace, self.dest, []) + values)


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
            suggest_on_error=True,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            **settings,
        )
        self.register("action", None, _Once)

    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


def _add_source(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("Where the data is")
    group.add_argument(
        "--source",
        action="append",
        metavar="[LABEL=]SOURCE",
        help="A Hub id, a folder, a file or 'sample'. Repeat it to mix several. "
        "Default: the config's upstream.",
    )
    _add_revision(group)


def _add_revision(group: Any) -> None:
    group.add_argument("--revision", help="A branch, tag or commit of a Hub source. Default: main.")
    _add_cache_dir(group)


def _add_options(
    parser: argparse.ArgumentParser, groups: Iterable[type], known: Mapping[str, Field[Any]]
) -> None:
    for options in groups:
        group = parser.add_argument_group(options.__doc__)
        for option in (each for each in fields(options) if known[each.name] is each):
            settings: dict[str, Any] = {"metavar": option.metadata["parser"].metavar}
            if isinstance(option.default, bool):
                settings = {"action": "store_true"}
            elif isinstance(option.default, tuple):
                settings |= {"action": _Values, "nargs": "+"}
            flag = "--" + option.name.replace("_", "-")
            group.add_argument(flag, help=option_help(option), **settings)


def _add_cache_dir(group: Any) -> None:
    group.add_argument(
        "--cache-dir", metavar="FOLDER", help="Where to keep work. Default: the datasets cache."
    )


def _add_force(group: Any) -> None:
    group.add_argument("--force", action="store_true", help="Replaces files that we did not write.")


def _add_running(parser: argparse.ArgumentParser) -> Any:
    group = parser.add_argument_group("How to run")
    group.add_argument(
        "--workers", type=int, metavar="N", help="Processes. Default: the usable cores, up to 8."
    )
    _add_quiet(group)
    return group


def _add_quiet(group: Any) -> None:
    group.add_argument("--quiet", action="store_false", dest="progress", help="Shows no progress.")


def _add_executor(group: Any) -> None:
    group.add_argument("--executor", metavar="{local,ray}", help="Who runs tasks. Default: local.")
    group.add_argument("--ray-address", metavar="ADDRESS", help="Of a running Ray cluster.")


def _demo(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", metavar="FOLDER", help="Where to build. Default: f2llm-demo.")
    _add_force(parser)


def _build(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        default=[],
        help=f"Configs: {_NAMES}. With --source, full is the default.",
    )
    output = parser.add_argument_group("What to write")
    output.add_argument("--out", required=True, metavar="PATH", help="A .jsonl file, or a folder.")
    output.add_argument(
        "--format", metavar="{parquet,jsonl}", help="For a folder. Default: parquet."
    )
    output.add_argument("--config-name", metavar="NAME", help="Another name for it in the folder.")
    output.add_argument("--recipe", metavar="MANIFEST", help="Rebuilds the rows of this manifest.")
    _add_force(output)
    _add_source(parser)
    _add_options(parser, OPTION_GROUPS, OPTIONS)
    running = _add_running(parser)
    running.add_argument("--streaming", action="store_true", help="Keeps downloads off the disk.")
    _add_executor(running)


def _score(parser: argparse.ArgumentParser, *more_options: type) -> Any:
    parser.add_argument("source", metavar="SOURCE", help="A Hub id, a folder, a file or 'sample'.")
    main = parser.add_argument_group("What to use and write")
    main.add_argument(
        "--teacher", required=True, metavar="MODEL", help="A Hub id, id@revision or a folder."
    )
    main.add_argument("--out", required=True, metavar="FOLDER", help="For the three tables.")
    main.add_argument("--name", help="The config to read, if the source holds several.")
    _add_force(main)
    _add_options(parser, (*more_options, TeacherOptions, ReadOptions), MINE_OPTIONS)
    running = parser.add_argument_group("How to run")
    for add in (_add_revision, _add_quiet, _add_executor):
        add(running)
    return main


def _mine(parser: argparse.ArgumentParser) -> None:
    main = _score(parser, MiningOptions)
    main.add_argument(
        "--corpus", metavar="PATH", help="The documents to search. Default: the source's passages."
    )
    main.add_argument("--corpus-column", metavar="COLUMN", help="Its texts, if that is in doubt.")


def _push(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", metavar="FOLDER", help="A built folder.")
    parser.add_argument("repo_id", metavar="REPO_ID", help="The dataset on the Hub: OWNER/NAME.")
    parser.add_argument(
        "--public", action="store_true", help="Creates the repo public, or accepts that it is."
    )
    parser.add_argument("--dry-run", action="store_true", help="Only says what would change.")
    _add_force(parser)


def _inspect(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", nargs="?", help=f"One of {_NAMES}.")
    output = parser.add_argument_group("What to show")
    output.add_argument("--json", action="store_true", dest="as_json", help="Prints JSON.")
    output.add_argument("--plot", metavar="PICTURE", help="Also draws a .png, .svg or .pdf.")
    _add_force(output)
    _add_source(parser)
    _add_options(parser, OPTION_GROUPS, OPTIONS)
    _add_running(parser)


def _check(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path", metavar="PATH", help="A built folder, or any file or folder of rows."
    )
    parser.add_argument(
        "--columns",
        action=_Values,
        nargs="+",
        metavar="ROLE=COLUMN",
        help=option_help(OPTIONS["columns"]),
    )
    _add_running(parser)


def _cache(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--clear", action="store_true", help="Deletes all of it.")
    _add_cache_dir(parser)


# Each command's arguments, its purpose, its usage and an example.
_COMMANDS: dict[str, tuple[Any, str, str, str]] = {
    "demo": (_demo, "Build all five configs from the embedded sample.", "", "--out f2llm-demo"),
    "build": (
        _build,
        "Write configs to one JSONL file or to a dataset folder.",
        "[NAME...] --out PATH",
        "lenbalanced_680k --source sample --neg-k 3 --out data",
    ),
    "mine": (
        _mine,
        "Find hard negatives for pairs with a bi-encoder.",
        "SOURCE --teacher MODEL --out FOLDER",
        "pairs.csv --teacher sentence-transformers/all-MiniLM-L6-v2 --out mined",
    ),
    "score": (
        _score,
        "Add a teacher's scores to the passages that rows have.",
        "SOURCE --teacher MODEL --out FOLDER",
        "triplets.jsonl --teacher cross-encoder/ms-marco-MiniLM-L6-v2 --out scored",
    ),
    "push": (
        _push,
        "Upload a dataset folder's configs to the Hub in one commit.",
        "FOLDER REPO_ID",
        "data me/my-rows --dry-run",
    ),
    "inspect": (
        _inspect,
        "Show what a build would hold, without building it.",
        "[NAME]",
        "owl_kd --source sample --nv-threshold 0.95",
    ),
    "check": (_check, "Verify a built folder, or find faults in a file of rows.", "PATH", "data"),
    "cache": (_cache, "Show what is kept between runs, or clear it.", "", "--clear"),
}


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="f2llm-tevatron",
        description="Turn public hard-negative data into training sets for retrieval models.",
        epilog="Example:\n  f2llm-tevatron demo",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, (add_arguments, purpose, usage, example) in _COMMANDS.items():
        command = commands.add_parser(
            name,
            help=purpose,
            description=purpose,
            usage=" ".join(filter(None, ["%(prog)s", usage, "[options]"])),
            epilog=f"Example:\n  %(prog)s {example}",
        )
        add_arguments(command)
    return parser
