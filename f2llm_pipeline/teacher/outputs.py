"""The teacher's vectors or scores, kept in chunks under a digest of all that decides each."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import numpy as np
import xxhash

from f2llm_pipeline.base.arrays import Array
from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.disk import mapped
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.base.integrity import CHECKSUM_BYTES, write_checked
from f2llm_pipeline.executors import Task
from f2llm_pipeline.teacher.devices import Devices
from f2llm_pipeline.teacher.finding import Teacher
from f2llm_pipeline.teacher.inference import running
from f2llm_pipeline.teacher.inputs import Inputs
from f2llm_pipeline.teacher.loading import Settings

# A kill loses one chunk a device at most.
CHUNK_TEXTS = 4096
_HEADER_BYTES = 8  # how many of the chunk's texts were truncated
_UNUSED_SETTING = {"queries": "document_prompt", "texts": "query_prompt", "pairs": ""}


@dataclass(frozen=True)
class Outputs:
    """A line of numbers for each distinct query, text or pair."""

    paths: list[Path]
    count: int
    chunk_texts: int
    dtype: str

    def chunk(self, number: int) -> Array:
        content = memoryview(mapped(self.paths[number]))[_HEADER_BYTES:-CHECKSUM_BYTES]
        lines = min(self.chunk_texts, self.count - number * self.chunk_texts)
        return np.frombuffer(content, self.dtype).reshape(lines, -1)

    def first(self, count: int) -> Iterator[Array]:
        for number, start in enumerate(range(0, count, self.chunk_texts)):
            yield self.chunk(number)[: count - start]

    def take(self, numbers: Array) -> Array:
        chunks, lines = np.divmod(numbers, self.chunk_texts)
        taken = np.empty((len(numbers), self.chunk(0).shape[1]), np.float32)
        order = np.argsort(chunks)
        for places in np.split(order, np.flatnonzero(np.diff(chunks[order])) + 1):
            taken[places] = self.chunk(chunks[places[0]])[lines[places]]
        return taken

    def truncated(self) -> int:
        return sum(int.from_bytes(mapped(path)[:_HEADER_BYTES]) for path in self.paths)


@dataclass(frozen=True)
class Inference:
    teacher: Teacher
    settings: Settings
    devices: Devices
    inputs: Inputs

    def outputs(self, name: str, cache: Cache) -> tuple[Outputs, list[Task[None]]]:
        """The outputs for one of the inputs' numberings, and the tasks that make those missing."""
        numbering, settings = self.inputs.numbering(name), self.settings
        deciding = {k: v for k, v in asdict(settings).items() if k != _UNUSED_SETTING[name]}
        # Unit vectors lose less to float16 than they have lost to bfloat16.
        is_small = settings.similarity == "cosine" and settings.precision != "float32"
        dtype, paths, tasks = "float16" if is_small else "float32", [], []
        for start in range(0, len(numbering.firsts), CHUNK_TEXTS):
            items = numbering.firsts[start : start + CHUNK_TEXTS]
            texts = xxhash.xxh3_128_hexdigest(numbering.keys[items].tobytes())
            paths.append(path := cache.path("vectors", self.teacher.commit, deciding, name, texts))
            if not cache.holds(path):
                run = partial(self._make_chunk, name, range(start, start + len(items)), dtype, path)
                tasks.append(Task(run, len(items), len(items)))
        return Outputs(paths, len(numbering.firsts), CHUNK_TEXTS, dtype), tasks

    def _make_chunk(self, name: str, numbers: range, dtype: str, path: Path) -> None:
        model, inputs = running(self.teacher, self.devices), self.inputs
        if model.settings != self.settings:
            raise F2LLMError(
                "The workers differ in their teacher's files or in their precision. Give each "
                "the same model, and add --precision float32 if only some have bfloat16."
            )
        items = inputs.numbering(name).firsts[numbers.start : numbers.stop]
        if name == "queries":
            values, cut = model.embed(inputs.seen_queries(items).to_pylist(), "query")
        elif name == "texts":
            values, cut = model.embed(inputs.seen_documents(items).to_pylist(), "document")
        else:
            queries = inputs.seen_queries(inputs.row_of(items))
            documents = inputs.seen_documents(inputs.numbering("documents").numbers[items])
            values, cut = model.score(queries.to_pylist(), documents.to_pylist())
        write_checked(path, cut.to_bytes(_HEADER_BYTES) + values.astype(dtype).tobytes())
