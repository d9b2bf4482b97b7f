"""`cache`: what we keep between runs, and clearing it."""

import re
import shutil
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import constants

from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.disk import PathName
from f2llm_pipeline.base.reports import Report, ReportTable, Section, byte_size

_PREPARED = "prepared datasets"
# Only what is named as we name things is ours, even if `cache_dir` is somebody's project.
_OUR_ENTRY = re.compile(r"([\w-]+-)?[0-9a-f]{32}")


@dataclass(frozen=True)
class CacheReport(Report):
    folder: Path
    bytes_by_kind: dict[str, int]
    cleared: bool

    def sections(self) -> list[Section]:
        largest_first = Counter(self.bytes_by_kind).most_common()
        total = byte_size(sum(self.bytes_by_kind.values()))
        return [
            ReportTable(
                ("kept", "size"), [(kind, byte_size(size)) for kind, size in largest_first]
            ),
            f"Freed {total} in {self.folder}."
            if self.cleared
            else f"{total} in {self.folder}. It can all be made again; --clear deletes it.",
            f"Downloads are in {constants.HF_HUB_CACHE}, which `hf cache` manages.",
        ]


def _size(entry: Path) -> int:
    return sum(path.stat().st_size for path in (entry, *entry.rglob("*")) if path.is_file())


def show_cache(cache_dir: PathName | None = None, clear: bool = False) -> CacheReport:
    root = Cache.under(cache_dir).root
    kinds = {folder.name: folder for folder in root.glob("*/")}
    kinds[_PREPARED] = root.with_name("f2llm_tevatron")
    sizes: Counter[str] = Counter()
    for kind, folder in kinds.items():
        for entry in (path for path in folder.glob("*") if _OUR_ENTRY.fullmatch(path.name)):
            sizes[kind] += _size(entry)
            if clear and entry.is_dir():
                shutil.rmtree(entry)
            elif clear:
                entry.unlink()
    return CacheReport(root.parent, dict(+sizes), clear)
