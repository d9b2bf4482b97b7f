"""What has to be at hand before rows are read: the text stores that they join."""

from collections.abc import Iterable, Sequence

from f2llm_pipeline.executors import Executor, Task
from f2llm_pipeline.sources.layouts.base import Layout
from f2llm_pipeline.sources.row_file import RowFile
from f2llm_pipeline.sources.text_store import TextStore
from f2llm_pipeline.storage.files import SourceFile


def _unready_stores(layouts: Iterable[Layout]) -> list[TextStore]:
    text_stores = {store.key: store for layout in layouts for store in layout.stores}
    return [store for store in text_stores.values() if not store.is_ready]


def copies_bytes(files: Sequence[RowFile]) -> int:
    """What `prepare_stores` will add to our cache."""
    return sum(store.bytes for store in _unready_stores(file.layout for file in files))


def files_to_read(files: Sequence[RowFile]) -> set[SourceFile]:
    layouts = [file.layout for file in files]
    joined = [table for store in _unready_stores(layouts) for table in store.tables]
    own = [table for layout in layouts for table in layout.tables if not table.is_converted]
    return {table.file for table in (*own, *joined)}


def prepare_stores(layouts: Iterable[Layout], executor: Executor) -> None:
    """A store that is more than a worker's share is decoded in pieces, at the cost of a copy."""
    stores = _unready_stores(layouts)
    share = sum(store.bytes for store in stores) / executor.workers
    large = [store for store in stores if store.bytes > share]
    pieces = [task for store in large for task in store.tasks_ahead()]
    whole = {store: Task(store.prepare, store.rows, store.bytes) for store in stores}
    executor.all("Copying texts", [*(whole[s] for s in stores if s not in large), *pieces])
    executor.all("Joining", [whole[store] for store in large])
