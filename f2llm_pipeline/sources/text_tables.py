"""Tables of queries or documents by id: telling them by their columns, and who points into them."""

import posixpath
from collections import defaultdict
from pathlib import PurePosixPath

from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.formats.tables import Table
from f2llm_pipeline.recipe.options import ReadOptions
from f2llm_pipeline.sources import spellings
from f2llm_pipeline.sources.names import table_name
from f2llm_pipeline.sources.text_store import TextStore, TextTable


def as_text_table(table: Table) -> TextTable | None:
    """None for a file that holds rows of its own."""
    fields = table.index.fields

    def first(*names: str) -> str | None:
        return next((name for name in names if name in fields), None)

    query_id, query = first(*spellings.ROW_LABELS["query_id"]), first(*spellings.QUERY)
    document_id, text = first(*spellings.DOCUMENT_ID), first(*spellings.TEXT_FIELDS)
    # Whatever else a table of queries holds, it holds no passages.
    passages = {*spellings.POSITIVES, *spellings.NEGATIVES, *spellings.GENERAL_PASSAGES}
    passages |= {*spellings.GENERAL_IDS, *spellings.POSITIVE_IDS}
    held = (name for name in fields if table.holds(name) == "text" or "id" in name)
    columns = {name.partition(".")[0].rstrip("_0123456789") for name in held}
    if query_id and (query or text == "text") and not columns & passages:
        return TextTable(table, "query", query_id, query or "text")
    if query or query_id or not text or columns & {*spellings.POSITIVES, *spellings.NEGATIVES}:
        return None
    if document_id:
        return TextTable(table, "document", document_id, text)
    if bare_id := first("_id", "id"):  # BEIR's two tables differ only in their names
        name = "/".join(table.file.path.lower().split("/")[-2:])
        own = name.rpartition("/")[2]
        is_queries = "quer" in own or (name.startswith("quer") and "corpus" not in own)
        return TextTable(table, "query" if is_queries else "document", bare_id, text)
    return None


class TextStores:
    """Finds the tables that belong with a file of rows: by name, or else the nearest."""

    def __init__(self, options: ReadOptions, cache: Cache) -> None:
        self._options, self._cache = options, cache
        self._tables: dict[str, dict[tuple[str, str], list[TextTable]]] = defaultdict(dict)
        self._stores: dict[object, TextStore] = {}
        self.used: set[str] = set()

    def add(self, found: TextTable) -> None:
        path = found.table.file.path
        key = table_name(path), str(PurePosixPath(path).parent)
        self._tables[found.role].setdefault(key, []).append(found)

    def find(self, role: str, path: str) -> TextStore | None:
        groups, name = self._tables[role], table_name(path)
        keys = [key for key in groups if key[0] == name]
        if not keys and "scores_" not in path:  # each of Owl's languages has its own
            keys = list(groups)
        nearness = {key: len(posixpath.commonpath([f"/{key[1]}", f"/{path}"])) for key in keys}
        keys = [key for key in keys if nearness[key] == max(nearness.values())]
        if len({each[0] for each in keys}) > 1:
            paths = " and ".join(groups[key][0].table.file.path for key in keys[:2])
            raise F2LLMError(f"{path} could point into {paths}. Leave one out with --exclude.")
        if keys and (role, *keys) not in self._stores:
            tables = [each for key in keys for each in groups[key]]
            self.used |= {each.table.file.path for each in tables}
            self._stores[role, *keys] = TextStore(tables, self._options, self._cache)
        return self._stores.get((role, *keys))
