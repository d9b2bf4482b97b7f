"""Running a loaded teacher, in batches of texts with about the same number of tokens."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext
from functools import lru_cache
from typing import Any

import numpy as np

from f2llm_pipeline.base.arrays import Array
from f2llm_pipeline.base.errors import F2LLMError, logger
from f2llm_pipeline.executors import progress
from f2llm_pipeline.teacher.devices import Devices
from f2llm_pipeline.teacher.finding import Teacher
from f2llm_pipeline.teacher.loading import load, score_heads

# A CPU is quickest when a batch stays in its cache, and a GPU when it is kept full.
_CPU_BATCH_TOKENS = 1024
_GPU_BATCH_TOKENS = 32_768
_COUNTED_AT_ONCE = 256


class RunningTeacher:
    def __init__(self, teacher: Teacher, device: str) -> None:
        self._teacher = teacher
        self._model, self.settings = load(teacher, device)
        self._batch_tokens = _CPU_BATCH_TOKENS if device == "cpu" else _GPU_BATCH_TOKENS

    def embed(self, texts: list[str], role: str) -> tuple[Array, int]:
        """The vectors of queries or of documents, and how many texts were cut."""
        prompt = getattr(self.settings, f"{role}_prompt")
        encode = getattr(self._model, f"encode_{role}")
        lengths = self._token_counts([prompt + text for text in texts])
        vectors = self._in_batches(encode, texts, lengths, prompt=prompt)
        if self.settings.similarity == "cosine":
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
        return vectors, self._truncated(lengths)

    def score(self, queries: list[str], documents: list[str]) -> tuple[Array, int]:
        """A cross-encoder's score for each pair, and how many pairs were cut."""
        queries = [self.settings.query_prompt + text for text in queries]
        documents = [self.settings.document_prompt + text for text in documents]
        lengths = self._token_counts(queries, documents)
        pairs = list(zip(queries, documents, strict=True))
        return self._in_batches(self._model.predict, pairs, lengths), self._truncated(lengths)

    def _token_counts(self, *sides: list[str]) -> Array:
        """One more than the limit stands for any length that is cut."""
        if (limit := self.settings.max_length) is None:
            return np.ones(len(sides[0]), int)
        counts: list[int] = []
        for start in range(0, len(sides[0]), _COUNTED_AT_ONCE):
            texts = (side[start : start + _COUNTED_AT_ONCE] for side in sides)
            encoded = self._model.tokenizer(
                *texts,
                truncation=True,
                max_length=limit + 1,
                return_attention_mask=False,
                return_token_type_ids=False,
            )
            counts += map(len, encoded["input_ids"])
        return np.array(counts)

    def _truncated(self, lengths: Array) -> int:
        return int((lengths > (self.settings.max_length or np.inf)).sum())

    def _in_batches(self, run: Any, items: Sequence[Any], lengths: Array, **given: Any) -> Array:
        def output_of(batch: Array) -> Array:
            longest = max(1, int(lengths[batch[0]]))
            if len(batch) == 1 or len(batch) * longest <= self._batch_tokens:
                try:
                    return self._call(run, [items[n] for n in batch], given)
                except (RuntimeError, MemoryError) as error:
                    self._shrink(error, len(batch), longest)
            return np.concatenate([output_of(half) for half in np.array_split(batch, 2)])

        order, batches, done = np.argsort(-lengths, kind="stable"), [], 0
        while done < len(order):
            size = max(1, self._batch_tokens // max(1, lengths[order[done]]))
            batches.append(order[done : done + size])
            done += size
        with self._as_set():
            # The longest go first and alone, so a lack of memory shows at once, and whatever the
            # tokenizer and the model set up on their first call is done before threads meet.
            outputs = [output_of(batches[0])]
            progress.report(len(batches[0]))
            with self._spreading(len(batches) - 1) as each:
                for output in each(output_of, batches[1:]):
                    outputs.append(output)
                    progress.report(len(output))
        values = np.concatenate(outputs).astype(np.float32)[np.argsort(order)]
        if not np.isfinite(values).all():
            raise F2LLMError(
                f"{self._teacher.name} gave a value that is not a number. Try --precision float32."
            )
        return np.asarray(values)

    def _call(self, run: Any, batch: list[Any], given: dict[str, Any]) -> Array:
        import torch

        halves = self.settings.precision == "bfloat16"
        with torch.autocast(self._model.device.type, torch.bfloat16) if halves else nullcontext():
            return np.asarray(run(batch, batch_size=len(batch), show_progress_bar=False, **given))

    @contextmanager
    def _spreading(self, batches: int) -> Iterator[Any]:
        """A `map` over batches. Cores do more with a batch each than with a part of every batch."""
        import torch

        cores = torch.get_num_threads()
        if self._model.device.type != "cpu" or min(cores, batches) < 2:
            yield map
            return
        pool = ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,))
        try:
            yield pool.map
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(cores)

    def _shrink(self, error: Exception, texts: int, tokens: int) -> None:
        said = str(error).lower()
        if not (isinstance(error, MemoryError) or "out of memory" in said or "allocate" in said):
            raise error
        if texts == 1:
            raise F2LLMError(
                f"One text of {tokens:,} tokens does not fit the memory of {self._model.device}. "
                "Lower --max-length, or use another device: finished work is kept."
            ) from None
        self._batch_tokens = min(self._batch_tokens, texts * tokens * 3 // 4)
        logger.warning("Out of memory, so batches shrink to %d tokens.", self._batch_tokens)

    @contextmanager
    def _as_set(self) -> Iterator[None]:
        """PyTorch, and a model that the user loaded, are left as they were."""
        from torch.backends import cuda

        model = self._model
        with ExitStack() as stack:
            # cuDNN plans its attention anew for each shape, and few batches share a shape.
            stack.callback(cuda.enable_cudnn_sdp, cuda.cudnn_sdp_enabled())
            cuda.enable_cudnn_sdp(False)
            stack.callback(model.train, model.training)
            if self.settings.max_length not in (None, model.max_seq_length):
                stack.callback(setattr, model, "max_seq_length", model.max_seq_length)
                model.max_seq_length = self.settings.max_length
            if self.settings.precision in ("bfloat16", "float16"):
                for head in score_heads(model) if self._teacher.is_cross_encoder else ():
                    stack.enter_context(head.register_forward_hook(_in_float32))
            yield


def _in_float32(layer: Any, inputs: Any, _: Any) -> Any:
    scores = (inputs[0].float() * layer.weight.float()).sum(-1, keepdim=True)
    return scores if layer.bias is None else scores + layer.bias.float()


@lru_cache(maxsize=1)
def running(teacher: Teacher, devices: Devices) -> RunningTeacher:
    """Each process loads the model once."""
    return RunningTeacher(teacher, devices.mine())
