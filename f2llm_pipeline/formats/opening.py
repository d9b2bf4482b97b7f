"""Finding each file's format, and reading or recalling its index."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, replace
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.integrity import write_json
from f2llm_pipeline.executors import Executor, Task
from f2llm_pipeline.formats import FORMATS, suffix_of
from f2llm_pipeline.formats.base import FileIndex, Format, UnreadableError
from f2llm_pipeline.formats.tables import Table
from f2llm_pipeline.storage.files import LocalFile, SourceFile, refuse_lfs_pointer

# Many threads hide the delay of requests, but each holds a footer.
_REMOTE_THREADS, _LOCAL_THREADS = 16, 2


def _attempt[T](call: Callable[[], T]) -> T | UnreadableError:
    try:
        return call()
    except UnreadableError as error:
        return error


def format_name(file: SourceFile) -> str:
    refuse_lfs_pointer(file)
    fitting = (name for name, each in FORMATS.items() if suffix_of(file.path) in each.suffixes)
    return next(name for name in fitting if FORMATS[name].claims(file))


def _index(table: Table, parts: list[Any]) -> Table:
    format, stored = table.stored()
    stored.refuse_if_changed()
    indexed = replace(table, index=format.index(stored, parts))
    table.file.refuse_if_changed()
    write_json(_index_path(table.file, table.cache), [table.format, asdict(indexed.index)])
    return indexed


def _index_path(file: SourceFile, cache: Cache) -> Path:
    return cache.path("indexes", file.fingerprint)


def _estimated(file: SourceFile, cache: Cache) -> Table | None:
    if isinstance(file, LocalFile) or not suffix_of(file.path).endswith(FORMATS["jsonl"].suffixes):
        return None
    if (kept := cache.get(path := cache.path("estimates", file.fingerprint))) is None:
        format = FORMATS[name := format_name(file)]
        index = format.estimate(file) if isinstance(format, Format) else None
        write_json(path, kept := [name, index and asdict(index)])
    return Table(file, kept[0], FileIndex.from_json(kept[1]), cache) if kept[1] else None


def try_tables(
    files: Sequence[SourceFile], cache: Cache, executor: Executor, may_estimate: bool = False
) -> list[Table | UnreadableError]:
    """A table for each file, or what is wrong with its content."""
    results: dict[SourceFile, Table | UnreadableError] = {}
    for file in files:
        # Also where the true index is cached, or a stream's shards would depend on the cache.
        if may_estimate and (estimated := _estimated(file, cache)):
            results[file] = estimated
        elif kept := cache.get(_index_path(file, cache)):
            results[file] = Table(file, kept[0], FileIndex.from_json(kept[1]), cache)

    def go_on(tables: Mapping[SourceFile, Any], outcomes: Iterable[Any]) -> dict[SourceFile, Any]:
        """Set aside the files that failed a step."""
        both = dict(zip(tables, outcomes, strict=True))
        results.update({f: each for f, each in both.items() if isinstance(each, UnreadableError)})
        return {file: each for file, each in both.items() if file not in results}

    is_local = all(isinstance(file, LocalFile) for file in files)
    with ThreadPoolExecutor(_LOCAL_THREADS if is_local else _REMOTE_THREADS) as pool:
        unknown = {file: partial(format_name, file) for file in files if file not in results}
        formats = go_on(unknown, pool.map(_attempt, unknown.values()))
        tables = {f: Table(f, name, FileIndex({}, [], []), cache) for f, name in formats.items()}

        copying = {file: table for file, table in tables.items() if table.is_converted}
        copies = [Task(partial(_attempt, t.stored), f.size, f.size) for f, t in copying.items()]
        go_on(copying, executor.all("Unpacking", copies, "B"))
        tables = {file: table for file, table in tables.items() if file not in results}

        scans = [_scans(table) for table in tables.values()]
        scanned = iter(executor.all("Indexing", list(chain.from_iterable(scans)), "B"))
        finishing = [
            partial(_index, table, list(islice(scanned, len(tasks))))
            for table, tasks in zip(tables.values(), scans, strict=True)
        ]
        results |= go_on(tables, pool.map(_attempt, finishing))
    return [results[file] for file in files]


def _scans(table: Table) -> list[Task[Any]]:
    format, stored = table.stored()
    parts = format.index_parts(stored)
    size = stored.size // max(1, parts)
    return [Task(partial(format.scan, stored, part), size, size) for part in range(parts)]


def require_table(found: Table | UnreadableError) -> Table:
    if isinstance(found, UnreadableError):
        raise found
    return found
