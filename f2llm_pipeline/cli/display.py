"""What the commands print."""

import json
from collections.abc import Mapping
from typing import Any

from rich import box
from rich.console import Console
from rich.table import Table

from f2llm_pipeline.base.errors import printable
from f2llm_pipeline.base.reports import Report, ReportTable, byte_size, counted
from f2llm_pipeline.commands.push import Push
from f2llm_pipeline.rows.summary import Summary

_SHOWN_CHARACTERS = 110


def say(*lines: object) -> None:
    print(*map(printable, lines), sep="\n")


def _table(content: ReportTable) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for title, alignment in zip(content.header, content.alignments, strict=True):
        table.add_column(
            title, justify="right" if alignment == "right" else "left", overflow="fold"
        )
    for cells in content.cells:
        table.add_row(*cells)
    # Names come from users' files, so none may be read as markup.
    Console(markup=False, emoji=False, highlight=False).print("", table, sep="")


def report(shown: Report) -> None:
    after_table = False
    for section in shown.sections():
        if isinstance(section, str):
            say(*[""] * after_table, section)
            after_table = False
        elif section.rows:
            _table(section)
            after_table = True


def overview(summaries: Mapping[str, Summary]) -> None:
    rows = [
        (config, s.rows_read, s.rows_kept, ", ".join(f"{k}: {n}" for k, n in s.bins.items()))
        for config, s in summaries.items()
    ]
    _table(ReportTable(("config", "read", "kept", "bins by query tokens"), rows))


def row(config: str, values: Mapping[str, Any]) -> None:
    def clip(text: str) -> str:
        return json.dumps(
            text[:_SHOWN_CHARACTERS] + "…" * (len(text) > _SHOWN_CHARACTERS), ensure_ascii=False
        )

    say("", f"Row {values['query_id']} of {config}:", f"  query     {clip(values['query'])}")
    say(f"  positive  {clip(values['positive_passages'][0]['text'])}")
    for negative in values["negative_passages"][:2]:
        say(f"  negative  {clip(negative['text'])}")
    say(f"  ({len(values['negative_passages'])} negatives in all, each with a docid and a title)")


def pushed(push: Push) -> None:
    repo = f"{push.repo_id} ({'private' if push.private else 'public'})"
    changes = f"{counted(len(push.added), 'file')} ({byte_size(push.added_bytes)})"
    if push.commit is None:
        say(f"Dry run: would {'create' if push.creates_repo else 'update'} {repo} with {changes}.")
        for path in push.added:
            say(f"  {'replace' if path in push.replaced else 'add'} {path}")
        for path in push.deleted:
            say(f"  delete {path}")
        return
    say(f"Added {changes} and deleted {len(push.deleted)}.")
    say(f"{repo} holds {', '.join(push.configs)} at commit {push.commit}.")
    say("Load it:", f"  datasets.load_dataset({push.repo_id!r}, name={push.configs[0]!r})")
