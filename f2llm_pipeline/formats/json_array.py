"""One JSON array of rows."""

import re
from pathlib import Path

import ijson

from f2llm_pipeline.formats.base import ConvertedFormat, UnreadableError
from f2llm_pipeline.formats.jsonl import JSON_SUFFIXES, write_rows
from f2llm_pipeline.formats.streams import first_bytes, opened, packed
from f2llm_pipeline.storage.files import SourceFile

# A line of JSONL may be a list too, but of texts.
_START = re.compile(rb"\s*\[\s*[\[{\]]")


class JsonArray(ConvertedFormat):
    suffixes = (*JSON_SUFFIXES, *packed(*JSON_SUFFIXES))

    def claims(self, file: SourceFile) -> bool:
        return bool(_START.match(first_bytes(file, 4096)))

    def convert(self, file: SourceFile, folder: Path) -> None:
        try:
            with opened(file) as stream:
                write_rows(ijson.items(stream, "item", use_float=True), folder)
        except (ijson.JSONError, ValueError, TypeError) as error:
            cause = " ".join(str(error).split())[:200]
            raise UnreadableError(
                f"{file.path} is not one JSON array in UTF-8 ({cause}). Mend it, or save it as "
                "JSON Lines, which may also hold NaN."
            ) from None


FORMAT = JsonArray()
