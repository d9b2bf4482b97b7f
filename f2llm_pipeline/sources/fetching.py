"""What has to be at hand before rows are read: the text stores that they join."""

from collections.abc import Sequence

from f2llm_pipeline.executors import Executor, Task
from f2llm_pipeline.sources.row_file import RowFile
from f2llm_pipeline.sources.text_store import TextStore
from f2llm_pipeline.storage.files import SourceFile


def _unready_stores(files: Sequence[RowFile]) -> list[TextStore]:
    text_stores = {store.key: store for file in files for store in file.layout.stores}
    return [store for store in text_stores.values() if not store.is_ready]


def copies_bytes(files: Sequence[RowFile]) -> int:
    """What `prepare_stores` will add to our cache."""
    return sum(store.bytes for store in _unready_stores(files))


def files_to_read(files: Sequence[RowFile]) -> set[SourceFile]:
    joined = [table for store in _unready_stores(files) for table in store.tables]
    own = [table for file in files for table in file.layout.tables if not table.is_converted]
    return {table.file for table in (*own, *joined)}


def prepare_stores(files: Sequence[RowFile], executor: Executor) -> None:
    text_stores = _unready_stores(files)
    executor.all("Joining", [Task(store.prepare, store.rows, store.bytes) for store in text_stores])
