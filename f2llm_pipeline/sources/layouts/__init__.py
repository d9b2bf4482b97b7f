"""One module a layout, each recognised by its columns."""

from collections.abc import Sequence

from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.formats.tables import Table
from f2llm_pipeline.recipe.options import ReadOptions
from f2llm_pipeline.sources.layouts.base import Layout
from f2llm_pipeline.sources.layouts.f2llm import F2LLM
from f2llm_pipeline.sources.layouts.flagembedding import FlagEmbedding
from f2llm_pipeline.sources.layouts.scored import Scored, join_tables
from f2llm_pipeline.sources.layouts.tevatron import Tevatron
from f2llm_pipeline.sources.layouts.tuples import Tuples

# The first that fits counts, so the most particular columns come first.
_ROW_LAYOUTS = (Tevatron, F2LLM, FlagEmbedding, Tuples)


def recognise(tables: Sequence[Table], options: ReadOptions, cache: Cache) -> list[Layout]:
    """The layout of each file of rows. All must be alike, because they make one dataset."""
    fitting = [_row_layout(table, options) for table in tables]
    if any(
        layout is None and any(map(table.has, Scored.identifying_columns))
        for table, layout in zip(tables, fitting, strict=True)
    ):
        layouts = join_tables(tables, options, cache)
    else:
        layouts = [layout or _refuse(table) for table, layout in zip(tables, fitting, strict=True)]
    for layout in layouts:
        layout.value_types(None)
        if _describe(layout) != _describe(layouts[0]):
            both = " but ".join(
                f"{x.table.file.path} is {_describe(x)}" for x in (layouts[0], layout)
            )
            raise F2LLMError(f"{both}. Choose files of one kind with include or exclude.")
    return layouts


def _row_layout(table: Table, options: ReadOptions) -> Layout | None:
    fitting = (kind for kind in _ROW_LAYOUTS if any(map(table.has, kind.identifying_columns)))
    return next((kind(table, options) for kind in fitting), None)


def _refuse(table: Table) -> Layout:
    raise F2LLMError(
        f"{table.file.path} is in no known layout: its columns are "
        f"{', '.join(table.index.columns)}. Expected query with passage and negative_1 (F2LLM), "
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
