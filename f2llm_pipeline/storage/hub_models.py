"""Finding a model on the Hub, at one commit."""

import re
from functools import partial
from pathlib import Path

import huggingface_hub

from f2llm_pipeline.base import hub
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.base.hub import Token
from f2llm_pipeline.base.retrying import status_of

_MODEL_ID = re.compile(r"(\w[\w.-]*/)?\w[\w.-]*")


def download(name: str, file: str, revision: str | None, token: Token) -> Path:
    """The file, in a folder that is named after its commit."""
    request = partial(huggingface_hub.hf_hub_download, name, file, revision=revision, token=token)
    try:
        return Path(str(hub.first_call(name, request)))
    except (RuntimeError, OSError) as error:  # how Xet fails
        raise F2LLMError(
            f"{file} of {name} could not be downloaded ({error}). Run the same command again, "
            "perhaps with HF_HUB_DISABLE_XET=1."
        ) from None


def download_if_there(name: str, file: str, revision: str | None, token: Token) -> Path | None:
    try:
        return download(name, file, revision, token) if _MODEL_ID.fullmatch(name) else None
    except F2LLMError as error:
        if status_of(error) not in (401, 403, 404):
            raise
    return None


def unknown_model(option: str, given: str) -> F2LLMError:
    return F2LLMError(
        f"{option}={given!r} is neither a folder nor a Hub model that you can see. "
        "Check the name, which is OWNER/NAME; if it is private or gated, run `hf auth login`."
    )
