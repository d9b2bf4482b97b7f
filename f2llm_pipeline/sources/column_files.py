"""Columns written end to end in the cache, so that each maps back as a single array."""

from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa

from f2llm_pipeline.base.arrays import TEXT, Array, text_offsets
from f2llm_pipeline.base.disk import mapped
from f2llm_pipeline.rows.candidates import Passages


class ColumnWriter(ExitStack):
    def __init__(self, folder: Path) -> None:
        super().__init__()
        self._folder = folder
        self._files: dict[str, IO[bytes]] = {}

    def _file(self, name: str) -> IO[bytes]:
        if name not in self._files:
            self._files[name] = self.enter_context((self._folder / name).open("wb"))
        return self._files[name]

    def add_numbers(self, name: str, values: Array) -> None:
        self._file(name).write(np.ascontiguousarray(values).data)

    def add_texts(self, name: str, texts: pa.Array) -> None:
        """A null is stored as an empty text."""
        if name not in self._files:
            self.add_numbers(f"{name}.offsets", np.zeros(1, np.int64))
        texts = texts.fill_null("")
        file, offsets = self._file(name), text_offsets(texts)
        self.add_numbers(f"{name}.offsets", offsets[1:] - offsets[0] + file.tell())
        if offsets[-1] > offsets[0]:
            file.write(texts.buffers()[2][offsets[0] : offsets[-1]])


def mapped_numbers(path: Path, dtype: Any) -> Array:
    return np.frombuffer(mapped(path), dtype)


def mapped_texts(path: Path) -> Any:
    """None if no such column was written."""
    if not path.exists():
        return None
    offsets = mapped(path.with_name(f"{path.name}.offsets"))
    return pa.Array.from_buffers(TEXT, offsets.size // 8 - 1, [None, offsets, mapped(path)])


def add_passages(writer: ColumnWriter, passages: Passages) -> None:
    writer.add_numbers("sketches", passages.sketches)
    for name, texts in (
        ("text", passages.text),
        ("docid", passages.docid),
        ("title", passages.title),
    ):
        if texts is not None:
            writer.add_texts(name, texts)


def mapped_passages(folder: Path) -> Passages:
    text, docid, title = (mapped_texts(folder / name) for name in ("text", "docid", "title"))
    return Passages(text, mapped_numbers(folder / "sketches", np.uint64), docid, title)
