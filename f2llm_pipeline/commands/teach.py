"""`mine` and `score`: from a source and a teacher to a folder of scored tables."""

import os
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack, closing
from dataclasses import asdict, dataclass, fields, replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.disk import PathName
from f2llm_pipeline.base.errors import F2LLMError, explaining_os_errors
from f2llm_pipeline.base.hub import Token
from f2llm_pipeline.executors import Executor, LocalWorkers, Task, make_executor
from f2llm_pipeline.formats import suffix_of
from f2llm_pipeline.plan.job import Job
from f2llm_pipeline.plan.opening import JobOpener
from f2llm_pipeline.publish.folder import Folder
from f2llm_pipeline.recipe.documenting import shows
from f2llm_pipeline.recipe.keywords import MineOptions, ScoreOptions
from f2llm_pipeline.recipe.resolve import parse_option
from f2llm_pipeline.recipe.teacher_options import (
    MINE_OPTIONS,
    SCORE_OPTIONS,
    MiningOptions,
    TeacherOptions,
)
from f2llm_pipeline.sources.corpus import open_corpus
from f2llm_pipeline.sources.fetching import prepare_stores
from f2llm_pipeline.sources.locate import SourceName
from f2llm_pipeline.storage.downloads import Downloads
from f2llm_pipeline.storage.manifest import read_manifests
from f2llm_pipeline.teacher.devices import Devices, local_devices
from f2llm_pipeline.teacher.finding import Teacher, find_teacher
from f2llm_pipeline.teacher.inference import running
from f2llm_pipeline.teacher.inputs import InputCopier, Inputs
from f2llm_pipeline.teacher.loading import Settings
from f2llm_pipeline.teacher.outputs import Inference
from f2llm_pipeline.teacher.reading import Reading
from f2llm_pipeline.teacher.record import TeacherRequest, TeacherSummary, describe_tables
from f2llm_pipeline.teacher.rows import Miner, Scorer
from f2llm_pipeline.teacher.tables import TABLES, write_tables


@shows(MINE_OPTIONS)
def mine(
    source: SourceName,
    *,
    teacher: object,
    out: PathName,
    corpus: SourceName = None,
    corpus_column: str | None = None,
    name: str | None = None,
    executor: str = "local",
    ray_address: str | None = None,
    revision: str | None = None,
    token: Token = None,
    cache_dir: PathName | None = None,
    progress: bool = True,
    force: bool = False,
    **options: Unpack[MineOptions],
) -> TeacherSummary:
    """Find hard negatives for each query and positive, and write them as a source for `build`.

        mine("pairs.csv", teacher="sentence-transformers/all-MiniLM-L6-v2", out="mined")
        rows = load_dataset("mined", name="owl_kd", split="train")

    Args:
        source: Anything that `load_dataset` reads. It needs no negatives.
        teacher: A bi-encoder: a Hub id, id@revision, a folder or a loaded SentenceTransformer.
        out: The folder to write.
        corpus: The documents to search: files, a Hub id, a table or a list of texts. By default,
            all of the source's passages.
        corpus_column: The corpus's column of texts, if that is in doubt.
        name: The config to read, if the source holds several.
        executor: "local", or "ray" for the cluster at `ray_address`.
        force: Replaces files that we did not write. Inputs are never replaced.
    """
    given = {key: parse_option(key, value, MINE_OPTIONS) for key, value in options.items()}
    run = _Run(out, name, executor, ray_address, revision, token, cache_dir, progress, force)
    return run.teach(source, teacher, given, _take(MiningOptions, given), corpus, corpus_column)


@shows(SCORE_OPTIONS)
def score(
    source: SourceName,
    *,
    teacher: object,
    out: PathName,
    name: str | None = None,
    executor: str = "local",
    ray_address: str | None = None,
    revision: str | None = None,
    token: Token = None,
    cache_dir: PathName | None = None,
    progress: bool = True,
    force: bool = False,
    **options: Unpack[ScoreOptions],
) -> TeacherSummary:
    """Score the passages that rows already have, and write them as a source for `build`.

        score("triplets.jsonl", teacher="cross-encoder/ms-marco-MiniLM-L6-v2", out="scored")
        rows = load_dataset("scored", name="owl_kd", split="train")

    The teacher may be a bi-encoder or a cross-encoder. The other arguments are those of `mine`.
    """
    given = {key: parse_option(key, value, SCORE_OPTIONS) for key, value in options.items()}
    run = _Run(out, name, executor, ray_address, revision, token, cache_dir, progress, force)
    return run.teach(source, teacher, given)


def _take[Group: (TeacherOptions, MiningOptions)](
    group: type[Group], given: dict[str, Any]
) -> Group:
    return group(
        **{each.name: given.pop(each.name) for each in fields(group) if each.name in given}
    )


def _settings(teacher: Teacher, devices: Devices) -> Settings:
    return running(teacher, devices).settings


@dataclass(frozen=True)
class _Run:
    out: PathName
    name: str | None
    executor: str
    ray_address: str | None
    revision: str | None
    token: Token
    cache_dir: PathName | None
    progress: bool
    force: bool

    @property
    def cache(self) -> Cache:
        return Cache.under(self.cache_dir)

    def teach(
        self,
        source: SourceName,
        model: object,
        given: dict[str, Any],
        mining: MiningOptions | None = None,
        corpus: SourceName = None,
        corpus_column: str | None = None,
    ) -> TeacherSummary:
        with explaining_os_errors(), ExitStack() as stack:
            stack.callback(running.cache_clear)  # which frees the device
            teacher = find_teacher(model, _take(TeacherOptions, given), self.token)
            self._refuse_unfit(teacher, mining, corpus, corpus_column)
            folder = Folder(Path(self.out).expanduser(), self.force)
            with Downloads() as downloads, closing(LocalWorkers(None, self.progress)) as readers:
                request = TeacherRequest(
                    self._job(source, given, readers, downloads), TABLES[0], "parquet"
                )
                if corpus is not None:
                    opened = open_corpus(corpus, corpus_column, self.token, self.cache, readers)
                    downloads.start(opened.files)
                    request = replace(request, corpus=opened)
                folder.refuse_unfit([request])
                devices = Devices(
                    self._devices(teacher), Path(stack.enter_context(tempfile.TemporaryDirectory()))
                )
                inputs = self._inputs(request, teacher, bool(mining), readers)
            executor = stack.enter_context(closing(self._executor(devices)))
            # One for each device: a lone task would run in this process, and take a device.
            loading = [Task(partial(_settings, teacher, devices), 1, 1)] * max(
                1, len(devices.names)
            )
            inference = Inference(
                teacher, executor.all("Loading", loading, " models")[0], devices, inputs
            )
            request = replace(request, settings=_recorded(inference, mining))
            with folder.locked(), closing(executor):
                folder.refuse_unfit([request])
                if not folder.already_built(request):
                    self._write(request, folder, inference, mining, executor)
                return TeacherSummary.of(read_manifests(folder.path)[request.config])

    def _refuse_unfit(
        self, teacher: Teacher, mining: MiningOptions | None, corpus: SourceName, column: str | None
    ) -> None:
        if mining and teacher.is_cross_encoder:
            raise F2LLMError(
                f"{teacher.name} is a cross-encoder, which cannot search a corpus. Mine with a "
                "bi-encoder, then run `score` on the result with this model."
            )
        if teacher.model is not None and (
            self.executor == "ray" or teacher.options.devices != ("auto",)
        ):
            raise F2LLMError(
                "A loaded model runs where it is. For devices or Ray, save it and give its folder."
            )
        if self.executor == "ray" and teacher.options.devices != ("auto",):
            raise F2LLMError("Ray chooses the devices. Leave --devices out.")
        if column and corpus is None:
            raise F2LLMError("--corpus-column needs --corpus. For the source's, use --columns.")
        if suffix_of(os.fspath(self.out)):
            raise F2LLMError(f"--out {self.out} names a file. Give a folder, for three tables.")

    def _job(
        self,
        source: SourceName,
        reading: Mapping[str, Any],
        readers: Executor,
        downloads: Downloads,
    ) -> Job:
        opener = JobOpener(source, self.revision, self.token, self.cache, readers, downloads)
        # The one schema whose rows keep their prompts.
        job = opener.open(self.name, {**reading, "neg_k": 0, "schema": "flagembedding"})
        if self.name not in (None, "full") and not job.source.is_stored:
            raise F2LLMError(
                f"The source holds no config {self.name}. Build it first, with --neg-k all "
                "--metadata, and give that folder as the source."
            )
        return job

    def _devices(self, teacher: Teacher) -> tuple[str, ...]:
        if teacher.model is not None:
            return (str(teacher.model.device),)
        return () if self.executor == "ray" else local_devices(teacher.options.devices)

    def _executor(self, devices: Devices) -> Executor:
        workers = len(devices.names) or None
        return make_executor(
            self.executor, workers, self.ray_address, self.progress, wants_gpus=True
        )

    def _inputs(
        self, request: TeacherRequest, teacher: Teacher, mines: bool, readers: Executor
    ) -> Inputs:
        source, corpus, cache = request.job.source, request.corpus, self.cache
        strips, pairs = teacher.options.instruction == "strip", teacher.is_cross_encoder
        key = [source.fingerprint, corpus and corpus.fingerprint, mines, strips, pairs]
        inputs = Inputs(cache.path("teacher_inputs", key), strips)
        if not cache.folder_stamp(inputs.folder):
            prepare_stores((file.layout for file in source.files), readers)
            copier = InputCopier(Reading(source, corpus, mines), inputs, pairs)
            rows = 2 * sum(file.rows for file in source.files)
            copying = Task(partial(cache.make_folder, inputs.folder, copier.copy), rows, 0)
            Executor(self.progress).all("Reading twice", [copying])
        return inputs

    def _write(
        self,
        request: TeacherRequest,
        folder: Folder,
        inference: Inference,
        mining: MiningOptions | None,
        executor: Executor,
    ) -> None:
        names = (
            {"pairs": "pairs"}
            if inference.teacher.is_cross_encoder
            else {"queries": "queries", "texts": "documents"}
        )
        outputs = {}
        for name, noun in names.items():
            outputs[name], tasks = inference.outputs(name, self.cache)
            executor.all(f"Encoding {noun}", tasks, f" {noun}")
        running.cache_clear()
        parts = inference.inputs, outputs, inference.settings.similarity
        scorer = Miner(*parts, mining, inference.devices) if mining else Scorer(*parts)
        area = folder.staging_area(request)
        written = write_tables(scorer, area, executor, "Searching" if mining else "Scoring")
        texts = {
            "texts": {noun: outputs[name].count for name, noun in names.items()},
            "truncated": {noun: outputs[name].truncated() for name, noun in names.items()},
        }
        folder.swap_in(*describe_tables(request, inference.inputs, written, texts, area.folder))


def _recorded(inference: Inference, mining: MiningOptions | None) -> dict[str, Any]:
    teacher, settings = inference.teacher, asdict(inference.settings)
    if teacher.is_cross_encoder:
        settings["activation"] = settings.pop("similarity")
    return {
        "command": "mine" if mining else "score",
        "teacher": teacher.name,
        "kind": "cross-encoder" if teacher.is_cross_encoder else "bi-encoder",
        "commit": teacher.commit,
        **settings,
        "instruction": teacher.options.instruction,
        **(asdict(mining) if mining else {}),
    }
