"""The command line's arguments. The recipe's options become flags by themselves."""

import argparse
from typing import Any, NoReturn

from f2llm_pipeline import __version__
from f2llm_pipeline.errors import printable
from f2llm_pipeline.recipe import OPTIONS, PRESET_BY_NAME

_NAMES = ", ".join(PRESET_BY_NAME)


class _Values(argparse.Action):
    """Collects `--flag a b`, `--flag a,b` and `--flag a --flag b` alike."""

    def __call__(self, _: Any, namespace: Any, values: Any, __: Any = None) -> None:
        if self.dest != "decontaminate":  # paths may hold commas
            values = [part for value in values for part in value.split(",") if part]
        setattr(namespace, self.dest, getattr(namespace, self.dest, []) + values)


def _add_source(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--source", help='Hub id, folder, file or "sample" (default: the upstream)')
    parser.add_argument("--revision", help="branch, tag or commit of a Hub source")
    parser.add_argument("--cache-dir", help="for plans and joins (default: the datasets cache)")
    _add_running(parser)
    group = parser.add_argument_group("options", "Each one overrides the config's preset.")
    for name, option in OPTIONS.items():
        flag, help = "--" + name.replace("_", "-"), option.metadata["help"]
        if isinstance(option.default, bool):
            group.add_argument(flag, action="store_true", help=help)
        elif isinstance(option.default, tuple):
            group.add_argument(flag, action=_Values, nargs="+", metavar="X", help=help)
        else:
            group.add_argument(flag, metavar="X", help=help)


def _add_running(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--workers", type=int, help="processes (default: usable cores, up to 8)")
    parser.add_argument("--quiet", action="store_false", dest="progress", help="no progress bars")


def _add_force(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--force", action="store_true", help="replace files that we did not write")


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(printable(message))


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="f2llm-tevatron",
        description="Turn public hard-negative data into training sets for retrieval models.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, help: str) -> argparse.ArgumentParser:
        return commands.add_parser(
            name,
            help=help,
            description=help,
            argument_default=argparse.SUPPRESS,
            allow_abbrev=False,
        )

    demo = command("demo", "Build all five configs from the embedded sample.")
    demo.add_argument("--out", help="folder to build (default: f2llm-demo)")

    build = command("build", "Write configs to one JSONL file or to a dataset folder.")
    build.add_argument("names", nargs="*", metavar="NAME", default=[], help=_NAMES)
    build.add_argument("--out", required=True, help="x.jsonl, or a dataset folder")
    build.add_argument("--format", help="of a folder: parquet (default) or jsonl")
    build.add_argument("--config-name", help="the config's name in the folder")
    build.add_argument("--recipe", metavar="MANIFEST", help="rebuild the rows of this manifest")
    build.add_argument("--streaming", action="store_true", help="read ranges; download no file")
    build.add_argument("--executor", help="local (default) or ray")
    build.add_argument("--ray-address", help="of a running Ray cluster")
    _add_source(build)

    push = command("push", "Upload a dataset folder's configs to the Hub in one commit.")
    push.add_argument("folder", metavar="FOLDER")
    push.add_argument("repo_id", metavar="REPO_ID")
    push.add_argument(
        "--public", action="store_true", help="create the repo public, or accept that it is"
    )
    push.add_argument("--dry-run", action="store_true", help="only say what would change")

    inspect = command("inspect", "Show what a build would hold, without building it.")
    inspect.add_argument("name", metavar="NAME", help=_NAMES)
    inspect.add_argument("--json", action="store_true", dest="as_json", help="print JSON")
    inspect.add_argument("--plot", metavar="PNG", help="draw histograms and the threshold curve")
    _add_source(inspect)

    check = command("check", "Verify a dataset folder, or find faults in a Tevatron JSONL file.")
    check.add_argument("path", metavar="PATH")
    _add_running(check)
    for writer in (demo, build, push, inspect):
        _add_force(writer)
    return parser
