"""Editing a dataset card: our configs' entries and sections change, and nothing else does."""

import copy
import re
import zlib
from collections.abc import Collection
from typing import Any

import huggingface_hub
import yaml

from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.publish.card_text import section
from f2llm_pipeline.storage.manifest import CardConfig, Manifest, content_digest

UNFINISHED = "UNFINISHED-run-the-build-again"
_NEW_BODY = """
# Hard-negative training data

Load a config with `datasets.load_dataset(path, name=..., split="train")`.
"""
_NEW_CARD = f"---\ntask_categories:\n- text-retrieval\n---\n{_NEW_BODY}"


def _mark(line: str) -> str:
    return f"{zlib.crc32(line.strip().encode()):08x}"


class Card:
    def __init__(self, content: bytes | None, origin: object) -> None:
        try:
            text = content.decode("utf-8-sig").replace("\r\n", "\n") if content else _NEW_CARD
            card: Any = huggingface_hub.DatasetCard(text, ignore_metadata_errors=True)
            self._data: dict[str, Any] = card.data.to_dict()
            self._body: str = card.text
            for key in ("configs", "dataset_info"):
                entries = self._data.get(key) or []
                entries = [entries] if isinstance(entries, dict) else entries
                self._data[key] = [dict(entry) for entry in entries]
        except (ValueError, TypeError, RecursionError, yaml.YAMLError) as error:
            raise F2LLMError(
                f"{origin} is not UTF-8 with a valid YAML header ({error}). Mend it."
            ) from None

    def __str__(self) -> str:
        data = {key: value for key, value in self._data.items() if value != []}
        return f"---\n{huggingface_hub.CardData(**data).to_yaml()}\n---\n{self._body}"

    @property
    def configs(self) -> dict[str, dict[str, Any]]:
        return {entry.get("config_name", "default"): entry for entry in self._data["configs"]}

    @property
    def is_ours(self) -> bool:
        """Whether a build wrote this card, though its owner may have added to it since."""
        return "<!-- f2llm-tevatron:" in self._body or self._body == _NEW_BODY

    def describes(self, manifest: Manifest) -> bool:
        return all(
            _config_entry(name, loadable).items() <= self.configs.get(name, {}).items()
            for loadable in manifest.loadables
            for name in loadable.names
        )

    def set_config(self, manifest: Manifest, replaced: Manifest | None) -> None:
        self.remove(set(replaced.names if replaced else ()) - set(manifest.names))
        for loadable in manifest.loadables:
            for name in loadable.names:
                self._put("configs", _config_entry(name, loadable))
                self._put("dataset_info", _info_entry(name, loadable))
        self._set_section(manifest.config, section(manifest))

    def set_unfinished(self, names: Collection[str]) -> None:
        """Point the names at no file. They go last: if the first config has no files, all fail."""
        kept = [self.configs.get(name, {"config_name": name}) for name in names]
        self.remove(names)
        self._data["configs"] += [{**entry, "data_files": UNFINISHED} for entry in kept]

    def unfinished(self, names: Collection[str]) -> str:
        """This card's text as it would be after `set_unfinished`."""
        waiting = copy.deepcopy(self)
        waiting.set_unfinished(names)
        return str(waiting)

    @property
    def unfinished_names(self) -> set[str]:
        return {name for name, each in self.configs.items() if each.get("data_files") == UNFINISHED}

    def set_default(self, name: str, data_files: object = None) -> None:
        """Make this the config that loads when none is named, and add it if it has files."""
        if data_files:
            self._data["configs"].insert(0, {"config_name": name, "data_files": data_files})
        self.configs[name]["default"] = True

    def remove(self, names: Collection[str]) -> None:
        for key in ("configs", "dataset_info"):
            self._data[key] = [e for e in self._data[key] if e.get("config_name") not in names]

    def _put(self, key: str, entry: dict[str, Any]) -> None:
        for place, old in enumerate(self._data[key]):
            if old.get("config_name", "default") == entry["config_name"]:
                default = {"default": True} if old.get("default") else {}
                self._data[key][place] = entry | default
                return
        self._data[key].append(entry)

    def _set_section(self, config: str, lines: list[str]) -> None:
        """The opening comment fingerprints our lines, so that the user's can be told from them."""
        start, end = f"<!-- f2llm-tevatron:{config} ", f"<!-- /f2llm-tevatron:{config} -->\n"
        marks = " ".join(dict.fromkeys(map(_mark, lines)))
        ours = "\n".join([f"{start}{marks} -->", "", *lines, end])
        pattern = f"{re.escape(start)}([0-9a-f ]*)-->\n(.*?){re.escape(end)}?"
        if not (old := re.search(pattern, self._body, re.DOTALL)):
            self._body = f"{self._body.rstrip()}\n\n{ours}"
            return
        theirs = [line for line in old[2].split("\n") if not line or _mark(line) not in old[1]]
        if added := re.sub(r"\n{3,}", "\n\n", "\n".join(theirs)).strip("\n"):
            ours += f"\n{added}\n"
        self._body = self._body[: old.start()] + ours + self._body[old.end() :]


def _config_entry(name: str, loadable: CardConfig) -> dict[str, Any]:
    # `datasets` keys its cache by this entry, not by the files, so it must change with them.
    content = content_digest(file.sha256 for files in loadable.files.values() for file in files)
    return {
        "config_name": name,
        "description": f"Content {content}",
        "data_files": [{"split": s, "path": list(paths)} for s, paths in loadable.patterns.items()],
    }


def _info_entry(name: str, loadable: CardConfig) -> dict[str, Any]:
    splits = [
        {
            "name": split,
            "num_bytes": sum(file.data_bytes for file in files),
            "num_examples": sum(file.rows for file in files),
        }
        for split, files in loadable.files.items()
    ]
    everything = [file for files in loadable.files.values() for file in files]
    return {
        "config_name": name,
        "features": copy.deepcopy(loadable.features),  # a shared list would become a YAML alias
        "splits": splits,
        "download_size": sum(file.bytes for file in everything),
        "dataset_size": sum(file.data_bytes for file in everything),
    }
