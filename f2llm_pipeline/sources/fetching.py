"""Downloads and joined copies: what has to be at hand before rows are read."""

from collections.abc import Sequence

from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.executors import Executor, Task
from f2llm_pipeline.sources.row_file import RowFile
from f2llm_pipeline.sources.text_store import TextStore
from f2llm_pipeline.storage import hub_files


def _unready_stores(files: Sequence[RowFile]) -> list[TextStore]:
    text_stores = {store.key: store for file in files for store in file.layout.stores}
    return [store for store in text_stores.values() if not store.is_ready]


def copies_bytes(files: Sequence[RowFile]) -> int:
    """What `fetch` will add to our cache."""
    return sum(store.bytes for store in _unready_stores(files))


def downloads(files: Sequence[RowFile], cache: Cache) -> list[hub_files.HubFile]:
    """What reading `files` needs that the Hub cache lacks."""
    joined = [table for store in _unready_stores(files) for table in store.tables]
    own = [table for file in files for table in file.layout.tables if not table.is_converted]
    needed = dict.fromkeys(table.file for table in (*own, *joined))
    remote = [file for file in needed if isinstance(file, hub_files.HubFile)]
    return [file for file in remote if cache.not_before or not file.local_path()]


def fetch(files: Sequence[RowFile], cache: Cache, executor: Executor, download: bool) -> None:
    """Get ready to read `files` at full speed: download them, and copy what they join."""
    if download:
        hub_files.download(downloads(files, cache), cache.not_before > 0, executor.show_progress)
    text_stores = _unready_stores(files)
    executor.all("Joining", [Task(store.prepare, store.rows, store.bytes) for store in text_stores])
