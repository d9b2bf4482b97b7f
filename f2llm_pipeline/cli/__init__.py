"""The `f2llm-tevatron` command. Heavy imports wait until the arguments are parsed."""

import gc
import os
import sys
from collections.abc import Sequence

from f2llm_pipeline.base.errors import F2LLMError, explaining_os_errors
from f2llm_pipeline.cli.arguments import make_parser


def run(argv: Sequence[str]) -> int:
    """Exit status: 0, 1 for bad input or findings, 2 for bad usage, 130 for Ctrl-C."""
    arguments = vars(make_parser().parse_args(argv))
    try:
        from f2llm_pipeline.cli import commands
        from f2llm_pipeline.executors.startup import keep_pandas_out

        keep_pandas_out()
        with explaining_os_errors():
            status = getattr(commands, f"run_{arguments.pop('command')}")(**arguments)
            sys.stdout.flush()  # here, where a closed pipe is handled, rather than at exit
        return int(status)
    except F2LLMError as error:
        if isinstance(error.__cause__, BrokenPipeError):  # as under `| head`
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 1
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("Stopped. The same command goes on from here.", file=sys.stderr)
        return 130


def main() -> None:
    status = run(sys.argv[1:])
    gc.freeze()  # the last collection would go through every module, for 0.2 s
    sys.exit(status)
