"""Which files the `configs:` of a dataset card name."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from fsspec.utils import glob_translate

README = "README.md"


def _patterns(entry: dict[str, Any]) -> list[str]:
    """The globs of a card's config, in any of the forms that `data_files` may take."""

    def listed(value: Any) -> list[Any]:
        return value if isinstance(value, list) else [value]

    files = listed(entry.get("data_files") or "**")
    paths = (path for f in files for path in listed(f.get("path") if isinstance(f, dict) else f))
    return [
        Path(str(entry.get("data_dir") or ""), p).as_posix() for p in paths if isinstance(p, str)
    ]


def files_of_config(entry: dict[str, Any], paths: Iterable[str]) -> list[str]:
    patterns = [re.compile(glob_translate(pattern)) for pattern in _patterns(entry)]
    return sorted(path for path in paths if any(pattern.match(path) for pattern in patterns))
