"""JSON Lines under gzip or zstd. Once it is unpacked, all workers can share it."""

import shutil
from pathlib import Path

from f2llm_pipeline.formats.base import ConvertedFormat
from f2llm_pipeline.formats.jsonl import JSON_SUFFIXES
from f2llm_pipeline.formats.streams import opened, packed
from f2llm_pipeline.storage.files import SourceFile


class PackedJsonLines(ConvertedFormat):
    suffixes = packed(*JSON_SUFFIXES)

    def convert(self, file: SourceFile, folder: Path) -> None:
        with opened(file) as stream, (folder / "rows.jsonl").open("wb") as copy:
            shutil.copyfileobj(stream, copy, 1 << 20)


FORMAT = PackedJsonLines()
