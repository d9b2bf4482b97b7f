"""One module a layout, each recognised by its columns."""

from collections.abc import Sequence

from f2llm_pipeline.cache import Cache
from f2llm_pipeline.errors import F2LLMError
from f2llm_pipeline.sources.layouts.base import Layout
from f2llm_pipeline.sources.layouts.f2llm import F2LLM
from f2llm_pipeline.sources.layouts.flagembedding import FlagEmbedding
from f2llm_pipeline.sources.layouts.scored import Scored, join_tables
from f2llm_pipeline.sources.layouts.tevatron import Tevatron
from f2llm_pipeline.sources.layouts.tuples import Tuples
from f2llm_pipeline.sources.tables import Table

# The first that fits counts, so the most particular columns come first.
_ROW_LAYOUTS = (Tevatron, F2LLM, FlagEmbedding, Tuples)


def recognise(tables: Sequence[Table], strip: bool, cache: Cache) -> list[Layout]:
    """The layout of each file of rows. All must be alike, because they make one dataset."""
    fitting = [_row_layout(table, strip) for table in tables]
    if any(
        layout is None and any(map(table.has, Scored.telltales))
        for table, layout in zip(tables, fitting, strict=True)
    ):
        layouts = join_tables(tables, strip, cache)
    else:
        layouts = [layout or _refuse(table) for table, layout in zip(tables, fitting, strict=True)]
    for layout in layouts:
        layout.kinds(None)
        if _describe(layout) != _describe(layouts[0]):
            both = " but ".join(
                f"{x.table.file.path} is {_describe(x)}" for x in (layouts[0], layout)
            )
            raise F2LLMError(f"{both}. Choose files of one kind with include or exclude.")
    return layouts


def _row_layout(table: Table, strip: bool) -> Layout | None:
    fitting = (kind for kind in _ROW_LAYOUTS if any(map(table.has, kind.telltales)))
    return next((kind(table, strip) for kind in fitting), None)


def _refuse(table: Table) -> Layout:
    raise F2LLMError(
        f"{table.file.path} is in no known layout: its columns are "
        f"{', '.join(table.contents.columns)}. Expected query with passage and negative_1 (F2LLM), "
        "positive_passages (Tevatron), pos and neg (FlagEmbedding) or positive and negative "
        "(sentence-transformers), or three scored tables. Rename the columns, or exclude the file."
    )


def _describe(layout: Layout) -> str:
    traits = {
        "scores": layout.is_scored,
        "query ids": layout.has_query_ids,
        "languages": layout.has_language,
    }
    present = " and ".join(trait for trait, has in traits.items() if has)
    return f"{layout.title} data" + (f" with {present}" if present else "")
