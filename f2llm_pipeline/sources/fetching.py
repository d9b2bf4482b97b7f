"""Downloads and joined copies: what has to be at hand before rows are read."""

from collections.abc import Sequence

from f2llm_pipeline.cache import Cache
from f2llm_pipeline.executors import Executor, Task
from f2llm_pipeline.sources import hub_files
from f2llm_pipeline.sources.layouts.lookup import Lookup
from f2llm_pipeline.sources.source import RowFile


def _unready_lookups(files: Sequence[RowFile]) -> list[Lookup]:
    lookups = {lookup.key: lookup for file in files for lookup in file.layout.lookups}
    return [lookup for lookup in lookups.values() if not lookup.is_ready]


def copies_bytes(files: Sequence[RowFile]) -> int:
    """What `fetch` will add to our cache."""
    return sum(lookup.bytes for lookup in _unready_lookups(files))


def downloads(files: Sequence[RowFile], cache: Cache) -> list[hub_files.HubFile]:
    """What reading `files` needs that the Hub cache lacks."""
    joined = [table for lookup in _unready_lookups(files) for table in lookup.tables]
    needed = dict.fromkeys(table.file for table in (*(file.table for file in files), *joined))
    remote = [file for file in needed if isinstance(file, hub_files.HubFile)]
    return [file for file in remote if cache.not_before or not file.local_path()]


def fetch(files: Sequence[RowFile], cache: Cache, executor: Executor, download: bool) -> None:
    """Get ready to read `files` at full speed: download them, and copy what they join."""
    if download:
        hub_files.download(downloads(files, cache), cache.not_before > 0, executor.show_progress)
    lookups = _unready_lookups(files)
    executor.all("Joining", [Task(lookup.prepare, lookup.rows, lookup.bytes) for lookup in lookups])
