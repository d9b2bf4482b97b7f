"""Counting the tokens of queries, exactly as `transformers` counts them."""

import os
import unicodedata
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from f2llm_pipeline.base import hub
from f2llm_pipeline.base.arrays import Array, to_mask
from f2llm_pipeline.base.cache import digest
from f2llm_pipeline.base.disk import exists
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.base.hub import Token
from f2llm_pipeline.base.integrity import file_sha256
from f2llm_pipeline.recipe.options import MODERNBERT
from f2llm_pipeline.storage.hub_models import download, download_if_there, unknown_model

# Pinned, so that an upstream edit cannot change anyone's rows, and a cached run needs no network.
MODERNBERT_COMMIT = "8949b909ec900327062f0ebf497f51aef5e6f0c8"
_MODERNBERT_SHA256 = "9fd55248d51d33976b324fc11592e28071da7d41e0e9401dfb7082e30574b7b1"
_MODERNBERT_SPECIAL_TOKENS = 2
_EMOJI = range(0x1F300, 0x1F700)
_WEIGHTS = (".safetensors", ".bin", ".pt", ".pth", ".h5", ".onnx", ".msgpack", ".gguf", ".ot")


@dataclass(frozen=True)
class Tokenizer:
    name: str  # a Hub id or a folder
    revision: str  # a commit, or a digest of the folder's files
    is_local: bool
    token: Token = field(repr=False, compare=False)

    @property
    def fingerprint(self) -> object:
        return [None if self.is_local else self.name, self.revision]

    def count(self, texts: pa.Array, cap: int) -> Array:
        """Token counts, special tokens included."""
        texts = texts.fill_null("")
        counts = np.zeros(len(texts), np.uint32)
        slow = np.ones(len(texts), bool)
        if self.fingerprint == [MODERNBERT, MODERNBERT_COMMIT]:
            slow = _may_differ(texts)
            counts[~slow] = _quick_counts(self, texts.filter(~slow), cap)
        if slow.any():
            encoded = _reference(self)(texts.filter(slow).to_pylist(), verbose=False)["input_ids"]
            counts[slow] = [len(ids) for ids in encoded]
        return counts.clip(max=cap)


def find_tokenizer(given: str, token: Token) -> Tokenizer:
    folder = Path(given).expanduser()
    if exists(folder) and folder.is_dir():
        files = sorted(f for f in folder.iterdir() if f.is_file() and f.suffix not in _WEIGHTS)
        revision = digest([(file.name, file_sha256(file)) for file in files])
        return Tokenizer(str(folder.absolute()), revision, True, None)
    token = hub.checked_token(token)
    name, _, revision = given.partition("@")
    if name == MODERNBERT and revision in ("", MODERNBERT_COMMIT):
        return Tokenizer(name, MODERNBERT_COMMIT, False, token)
    for marker in ("tokenizer_config.json", "config.json"):
        if path := download_if_there(name, marker, revision or None, token):
            return Tokenizer(name, path.parent.name, False, token)
    raise unknown_model("tokenizer", given)


def _may_differ(texts: pa.Array) -> Array:
    """The quick tokenizer treats spaces before [MASK], and recent Unicode, in its own way."""
    unsure = to_mask(pc.match_substring_regex(texts, r"\[MASK\]")).copy()
    if (beyond_ascii := ~to_mask(pc.string_is_ascii(texts))).any():
        recent = pc.match_substring_regex(texts.filter(beyond_ascii), _recent_character())
        unsure[beyond_ascii] |= to_mask(recent)
    return unsure


@cache
def _recent_character() -> str:
    """A pattern for what is neither in Unicode 3.2's basic plane nor a common emoji."""
    category = unicodedata.ucd_3_2_0.category
    settled = [category(chr(point)) not in ("Cn", "Cs") for point in range(0x10000)]
    edges = np.flatnonzero(np.diff([False, *settled, False])).reshape(-1, 2).tolist()
    spans = [*edges, (_EMOJI.start, _EMOJI.stop)]
    return "[^" + "".join(rf"\x{{{start:x}}}-\x{{{stop - 1:x}}}" for start, stop in spans) + "]"


def _quick_counts(tokenizer: Tokenizer, texts: pa.Array, cap: int) -> Array:
    import gigatoken

    # Given a plain list, it would import `awkward`, which takes 0.2 s in every worker.
    encoded = gigatoken.BytesSource(texts.cast(pa.large_binary()).to_pylist())
    settings = {"pad_id": 0, "max_length": cap, "truncate": True, "parallel": False}
    lengths: Array = _quick(tokenizer).encode_batch_padded(encoded, **settings)[1]
    return lengths + _MODERNBERT_SPECIAL_TOKENS


@lru_cache(maxsize=1)
def _quick(tokenizer: Tokenizer) -> Any:
    import gigatoken

    path = download(tokenizer.name, "tokenizer.json", tokenizer.revision, tokenizer.token)
    if file_sha256(path) != _MODERNBERT_SHA256:
        raise F2LLMError(f"{path.resolve()} is damaged. Delete it, and it is downloaded again.")
    return gigatoken.Tokenizer(str(path))


@lru_cache(maxsize=2)
def _reference(tokenizer: Tokenizer) -> Any:
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")  # such as "no PyTorch"
    import transformers

    auto: Any = transformers.AutoTokenizer
    pinned = (
        {} if tokenizer.is_local else {"revision": tokenizer.revision, "token": tokenizer.token}
    )
    try:
        with hub.explained(tokenizer.name):
            return auto.from_pretrained(tokenizer.name, trust_remote_code=False, **pinned)
    except (OSError, ValueError, ImportError) as error:
        raise F2LLMError(
            f"The tokenizer {tokenizer.name} does not load ({error}). Give a `transformers` "
            "tokenizer's name, or a folder written by `save_pretrained`."
        ) from None
