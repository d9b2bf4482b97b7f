"""From what a user gives as the teacher to one model, before anything heavy is imported."""

import importlib.util
import json
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from f2llm_pipeline.base.disk import exists
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.base.hub import Token, checked_token
from f2llm_pipeline.recipe.teacher_options import TeacherOptions
from f2llm_pipeline.storage.hub_models import download_if_there, unknown_model

BI_ENCODER, CROSS_ENCODER = "SentenceTransformer", "CrossEncoder"


@dataclass(frozen=True)
class Teacher:
    """All that a worker needs to load the model."""

    name: str  # a Hub id, or a folder's last name: paths are never published
    kind: str  # its class in sentence-transformers
    options: TeacherOptions
    commit: str | None = None
    folder: Path | None = None
    model: Any = None  # if the user has loaded it
    token: Token = field(default=None, repr=False, compare=False)

    @property
    def is_cross_encoder(self) -> bool:
        return self.kind == CROSS_ENCODER


def find_teacher(given: object, options: TeacherOptions, token: Token) -> Teacher:
    if not importlib.util.find_spec("sentence_transformers"):
        raise F2LLMError(
            'A teacher needs sentence-transformers. In a clone: pip install ".[teacher]"'
        )
    if not isinstance(given, str | os.PathLike):
        return _loaded(given, options)
    text = str(os.fspath(given))
    if text and exists(folder := Path(text).expanduser().absolute()) and folder.is_dir():
        kind = _kind(text, lambda name: folder / name if (folder / name).exists() else None)
        return Teacher(folder.resolve().name, kind, options, folder=folder)
    name, _, revision = text.partition("@")
    token = checked_token(token)
    # sentence-transformers lets its own models go without their owner.
    for repo in [name] if "/" in name else [f"sentence-transformers/{name}", name]:
        for marker in ("config.json", "modules.json"):
            if path := download_if_there(repo, marker, revision or None, token):
                return _on_hub(repo, path.parent.name, options, token)
    raise unknown_model("teacher", text)


def _on_hub(repo: str, commit: str, options: TeacherOptions, token: Token) -> Teacher:
    kind = _kind(repo, lambda name: download_if_there(repo, name, commit, token))
    return Teacher(repo, kind, options, commit, token=token)


def _kind(name: str, find: Callable[[str], Path | None]) -> str:
    """sentence-transformers would load any model as either kind, with weights made up to fit."""

    def setting(file: str, key: str) -> Any:
        try:
            return (path := find(file)) and json.loads(path.read_bytes()).get(key)
        except ValueError, AttributeError:
            raise F2LLMError(f"The {file} of {name} is damaged. Restore it.") from None

    architecture = "".join(setting("config.json", "architectures") or ())
    if find("modules.json"):
        kind = setting("config_sentence_transformers.json", "model_type") or BI_ENCODER
        if kind in (BI_ENCODER, CROSS_ENCODER):
            return str(kind)
        raise F2LLMError(f"{name} is a {kind}. Give a dense bi-encoder or a cross-encoder.")
    if architecture.endswith("ForSequenceClassification"):
        return CROSS_ENCODER
    if not find("config.json"):
        raise F2LLMError(f"{name} holds no model. Give a folder that `model.save` wrote.")
    if architecture.endswith(("ForCausalLM", "LMHeadModel")):
        raise F2LLMError(
            f"{name} does not say whether it embeds or reranks. Load it as a SentenceTransformer "
            "or a CrossEncoder, and give that model, or the folder that its `save` writes."
        )
    return BI_ENCODER


def _loaded(model: Any, options: TeacherOptions) -> Teacher:
    kinds = {each.__name__ for each in type(model).__mro__} & {BI_ENCODER, CROSS_ENCODER}
    if not kinds:
        raise F2LLMError(
            f"A {type(model).__name__} cannot be the teacher. Give a name, a folder, "
            "a SentenceTransformer or a CrossEncoder."
        )
    origin = getattr(model.transformers_model, "name_or_path", "")
    return Teacher(Path(origin).name or "a loaded model", kinds.pop(), options, model=model)
