"""Keeping the data that a repo already holds loading as it did before our push."""

import glob
import re
import tempfile
import zipfile
from collections.abc import Collection, Iterable
from pathlib import Path

from f2llm_pipeline.publish.card import Card
from f2llm_pipeline.storage.card_configs import README, files_of_config

_DEFAULT = "default"
_SUFFIXES = {
    "parquet": re.compile(r"\.parquet$"),
    "jsonl": re.compile(r"\.(jsonl?|ndjson)(\.\w+)?$"),
}


def _default_files(paths: Iterable[str]) -> dict[str, list[str]]:
    """What `datasets` loads from a repo whose card lists no configs. It goes by names alone."""
    import datasets

    with tempfile.TemporaryDirectory() as temporary:
        (mirror := Path(temporary, "repo").resolve()).mkdir()
        for path in (mirror / path for path in paths if path != README):
            # Without scripts and metadata, which would be read, and without leaving the mirror.
            if path.resolve().is_relative_to(mirror) and not _is_read_early(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.touch()
        try:
            builder = datasets.load_dataset_builder(str(mirror), cache_dir=temporary)
        except FileNotFoundError:
            return {}
        except ValueError, zipfile.BadZipFile:
            return {"train": ["**/*.*"]}  # data of some kind, which nothing can be put beside
        return {
            str(split): [glob.escape(Path(file).relative_to(mirror).as_posix()) for file in files]
            for split, files in builder.config.data_files.items()
        }


def _is_read_early(path: Path) -> bool:
    return path.suffix in (".py", ".yaml") or path.name == "dataset_infos.json"


def keep_loading(
    card: Card,
    remote: Collection[str],
    built_names: Collection[str],
    names: Collection[str],
    paths: Collection[str],
    format: str,
    force: bool,
) -> str | None:
    """Pin in the card what the repo loads today, or say how our `names` or `paths` would upset it.

    `remote` are the repo's files that no build wrote, and `built_names` the configs that one did.
    """
    unlisted = {}
    if not card.configs and (splits := _default_files(remote)):
        unlisted[_DEFAULT] = {"data_files": [{"split": s, "path": p} for s, p in splits.items()]}
    theirs = {name: entry for name, entry in card.configs.items() if name not in built_names}
    for name, entry in (theirs | unlisted).items():
        problem = None
        if name in names:
            problem = f"has a config {name} that no build wrote. Build with another --config-name"
        elif caught := files_of_config(entry, paths):
            problem = f"would load our {caught[0]} into its config {name}. Narrow its data_files"
        # `datasets` reads every config of a repo with the reader that the first one needs.
        elif (files := files_of_config(entry, remote)) and not any(
            map(_SUFFIXES[format].search, files)
        ):
            problem = (
                f"holds {files[0]}, and `datasets` cannot load {format} beside it. "
                "Build with the same --format"
            )
        if problem:
            return None if force else problem
    if unlisted:
        card.set_default(_DEFAULT, unlisted[_DEFAULT]["data_files"])
    elif len(theirs) == len(card.configs) == 1:
        card.set_default(*theirs)  # a lone config loads unnamed, but not once it has company
    return None
