"""The steps of a push that come before its commit, and change nothing in the repo."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from huggingface_hub import constants, utils

from f2llm_pipeline.base import hub
from f2llm_pipeline.base.errors import F2LLMError, logger
from f2llm_pipeline.base.retrying import is_passing, retrying, status_of
from f2llm_pipeline.storage.card_configs import README

_XET_ATTEMPTS = 2


class Uploader:
    def __init__(self, api: Any, repo: str) -> None:
        self._api, self._repo = api, repo

    def _post(self, path: str, body: object) -> Any:
        def post() -> Any:
            headers = utils.build_hf_headers(token=self._api.token)
            response = utils.get_session().post(
                self._api.endpoint + path, json=body, headers=headers
            )
            if response.status_code != 400:  # which comes with the reasons
                utils.hf_raise_for_status(response)
            return response.json()

        return hub.call(self._repo, post)

    def validate(self, card: bytes) -> None:
        """The client would ask only once every shard is uploaded."""
        answer = self._post("/api/validate-yaml", {"content": card.decode(), "repoType": "dataset"})
        if faults := [str(error.get("message"))[:300] for error in answer.get("errors") or ()]:
            raise F2LLMError(f"The Hub refuses the card: {'; '.join(faults)}. Mend its {README}.")

    def refuse_ignored(self, paths: Sequence[str]) -> None:
        """The client would leave such files out of the commit without a word."""
        for start in range(0, len(paths), 256):
            files = [{"path": path, "size": 1, "sample": ""} for path in paths[start : start + 256]]
            answer = self._post(f"/api/datasets/{self._repo}/preupload/main", {"files": files})
            for file in (each for each in answer.get("files", ()) if each.get("shouldIgnore")):
                raise F2LLMError(
                    f"The .gitignore of {self._repo} covers {file['path']}, so the Hub would leave "
                    "it out. Remove that line from the .gitignore."
                )

    def upload(self, additions: Sequence[Any]) -> None:
        """Blobs change nothing until a commit names them, and the Hub skips those that it has."""
        xet_was_off = constants.HF_HUB_DISABLE_XET
        try:
            for addition in additions:
                self._upload(addition)
        finally:
            constants.HF_HUB_DISABLE_XET = xet_was_off

    def _upload(self, addition: Any) -> None:
        send = partial(self._api.preupload_lfs_files, self._repo, [addition], repo_type="dataset")
        for attempt in range(_XET_ATTEMPTS + 1):
            try:
                retrying(partial(send, free_memory=False))
                return
            except (RuntimeError, OSError, ValueError) as error:
                if status_of(error) or is_passing(error) or getattr(error, "errno", None):
                    raise
                # Xet's own failures have no type of their own. Plain uploads are the usual remedy.
                if constants.HF_HUB_DISABLE_XET:
                    raise F2LLMError(
                        f"Uploading {addition.path_in_repo} failed ({str(error)[:300]}). "
                        "Run the same command again: finished uploads are kept."
                    ) from None
                if attempt + 1 == _XET_ATTEMPTS:
                    logger.warning("Xet keeps failing, so the upload goes on without it.")
                    constants.HF_HUB_DISABLE_XET = True
