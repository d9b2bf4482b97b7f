"""Public hard-negative data as training sets for retrieval models: the `datasets` builder."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from inspect import signature
from pathlib import Path
from typing import Any, ClassVar, Literal, Unpack, overload

import datasets

from f2llm_pipeline import __version__
from f2llm_pipeline.base.cache import Cache
from f2llm_pipeline.base.disk import PathName
from f2llm_pipeline.base.errors import F2LLMError, explaining_os_errors
from f2llm_pipeline.base.hub import Token
from f2llm_pipeline.commands import load
from f2llm_pipeline.commands.build import build
from f2llm_pipeline.commands.check import check
from f2llm_pipeline.commands.datasets_hooks import (
    SHARDS,
    TypedExamples,
    prepare_from_tables,
    stoppable_workers,
)
from f2llm_pipeline.commands.inspect import inspect
from f2llm_pipeline.commands.inspection import Inspection
from f2llm_pipeline.commands.left_out import LeftOutWarning
from f2llm_pipeline.commands.push import push
from f2llm_pipeline.commands.ranks import split_by_rank
from f2llm_pipeline.commands.retrieval_set import retrieval_set
from f2llm_pipeline.commands.teach import mine, score
from f2llm_pipeline.executors import LocalWorkers
from f2llm_pipeline.plan.opening import JobOpener
from f2llm_pipeline.recipe.documenting import shows_options
from f2llm_pipeline.recipe.keywords import Options
from f2llm_pipeline.recipe.presets import PRESET_BY_NAME
from f2llm_pipeline.rows.summary import Summary
from f2llm_pipeline.sources.fetching import files_to_read
from f2llm_pipeline.sources.locate import SourceName
from f2llm_pipeline.storage.downloads import Downloads
from f2llm_pipeline.teacher.record import TeacherSummary

__all__ = [
    "F2LLMConfig",
    "F2LLMError",
    "F2LLMTevatron",
    "Inspection",
    "Options",
    "Summary",
    "TeacherSummary",
    "__version__",
    "build",
    "check",
    "inspect",
    "load_dataset",
    "mine",
    "push",
    "retrieval_set",
    "score",
    "split_by_rank",
    "summarize",
]

type OneSplit = str | datasets.NamedSplit | datasets.ReadInstruction

_BUILDER_ARGUMENTS = set(signature(datasets.DatasetBuilder.__init__).parameters)


@dataclass
class F2LLMConfig(datasets.BuilderConfig):  # type: ignore[misc]
    """A preset. The builder's options are laid over it, and make its `job_id`."""

    job_id: str = ""

    def create_config_id(self, *_: Any, **__: Any) -> str:
        # The stock id ignores the source's content, and would return stale rows.
        return f"{self.name}-{self.job_id}"


class F2LLMTevatron(datasets.GeneratorBasedBuilder):  # type: ignore[misc]
    """Takes the arguments of any builder, `source`, `revision`, and the options.

    >>> builder = F2LLMTevatron(config_name="680k", source="sample", size=20)
    >>> builder.download_and_prepare()
    >>> len(builder.as_dataset("train")), builder.summary().rows_kept
    (20, 20)
    """

    BUILDER_CONFIG_CLASS = F2LLMConfig
    BUILDER_CONFIGS: ClassVar[list[F2LLMConfig]] = [
        F2LLMConfig(name=name, version="1.0.0", description=preset.description)
        for name, preset in PRESET_BY_NAME.items()
    ]

    @shows_options
    def __init__(
        self,
        *,
        config_name: str | None = None,
        source: SourceName = None,
        revision: str | None = None,
        num_proc: int | None = None,
        ignore_caches: bool = False,
        downloads: Downloads | None = None,
        for_stream: bool = False,
        **options: Any,
    ) -> None:
        stock = {name: options.pop(name) for name in _BUILDER_ARGUMENTS & options.keys()}
        for name in ("data_files", "data_dir", "features"):
            if stock.get(name) is not None:
                raise F2LLMError(f"{name} cannot apply. Use source, include and schema instead.")
        self._num_proc, self._starts_downloads = num_proc, downloads is None
        cache = Cache.under(stock.get("cache_dir"), time.time() if ignore_caches else 0)
        with closing(self._executor()) as executor, explaining_os_errors():
            opener = JobOpener(
                source, revision, stock.get("token"), cache, executor, downloads, for_stream
            )
            self.job = opener.open(config_name, options)
        load.refuse_unloadable(self.job, streaming=False)
        super().__init__(config_name=self.job.preset.name, job_id=self.job.id, **stock)

    def summary(self) -> Summary:
        """Rows read, kept and dropped by reason, and the rows of each bin and source."""
        return load.summarize(self.job, self._executor())

    def _executor(self) -> LocalWorkers:
        workers = 1 if self._num_proc is None else self._num_proc
        return LocalWorkers(workers, datasets.is_progress_bar_enabled())

    def _info(self) -> Any:
        features = datasets.Features.from_arrow_schema(self.job.columns)
        return datasets.DatasetInfo(description=self.config.description, features=features)

    def _build_cache_dir(self) -> str:
        folder: str = super()._build_cache_dir()
        load.discard_if_damaged(folder, self.job.cache)
        return folder

    def _save_info(self) -> None:
        super()._save_info()
        load.seal_prepared(self._output_dir, self._cache_dir)

    def _download_and_prepare(self, *arguments: Any, **settings: Any) -> None:
        self._num_proc = settings.get("num_proc", self._num_proc)
        self.info.splits = None
        with Downloads(enabled=self._starts_downloads) as downloads, stoppable_workers():
            downloads.start(files_to_read(self.job.source.files))
            super()._download_and_prepare(*arguments, **settings)
        load.discard(self._scratch)

    @property
    def _scratch(self) -> Path:
        return self.job.cache.path("shuffles", self._output_dir)

    def _split_generators(self, dl_manager: Any) -> list[Any]:
        streaming = isinstance(dl_manager, datasets.StreamingDownloadManager)
        splits = load.open_splits(self.job, self._executor(), streaming, self._scratch)
        return [datasets.SplitGenerator(name, {SHARDS: list(s)}) for name, s in splits.items()]

    def _generate_examples(self, shards: list[load.Readable]) -> Iterator[tuple[str, Any]]:
        for shard in shards:
            key = shard.key
            for number, row in enumerate(load.as_dicts(shard)):
                yield f"{key}-{number}", row

    def _generate_tables(self, shards: list[load.Readable]) -> Iterator[tuple[int, Any]]:
        return enumerate(table for shard in shards for table in shard.read())

    def _prepare_split_single(self, **arguments: Any) -> Iterator[Any]:
        return prepare_from_tables(self, **arguments)

    def _get_examples_iterable_for_split(self, split_generator: Any) -> TypedExamples:
        shards = split_generator.gen_kwargs[SHARDS]
        return TypedExamples(self._generate_examples, shards, self.info.features)


class LoadSettings(Options, total=False):
    revision: str | None
    token: Token
    cache_dir: PathName | None
    num_proc: int | None
    download_mode: str | datasets.DownloadMode | None


@overload
def load_dataset(
    source: SourceName = None,
    name: str | None = None,
    *,
    split: None = None,
    streaming: Literal[False] = False,
    **settings: Unpack[LoadSettings],
) -> datasets.DatasetDict: ...
@overload
def load_dataset(
    source: SourceName = None,
    name: str | None = None,
    *,
    split: OneSplit,
    streaming: Literal[False] = False,
    **settings: Unpack[LoadSettings],
) -> datasets.Dataset: ...
@overload
def load_dataset(
    source: SourceName = None,
    name: str | None = None,
    *,
    split: None = None,
    streaming: Literal[True],
    **settings: Unpack[LoadSettings],
) -> datasets.IterableDatasetDict: ...
@overload
def load_dataset(
    source: SourceName = None,
    name: str | None = None,
    *,
    split: OneSplit,
    streaming: Literal[True],
    **settings: Unpack[LoadSettings],
) -> datasets.IterableDataset: ...
@overload
def load_dataset(
    source: SourceName = None,
    name: str | None = None,
    *,
    split: OneSplit | Sequence[OneSplit] | None = None,
    streaming: bool = False,
    **settings: Unpack[LoadSettings],
) -> Any: ...
@shows_options
def load_dataset(
    source: SourceName = None,
    name: str | None = None,
    *,
    split: OneSplit | Sequence[OneSplit] | None = None,
    streaming: bool = False,
    revision: str | None = None,
    token: Token = None,
    cache_dir: PathName | None = None,
    num_proc: int | None = None,
    download_mode: str | datasets.DownloadMode | None = None,
    **options: Unpack[Options],
) -> Any:
    """Load a config as a `Dataset`, an `IterableDataset`, or a dict of them by split.

    >>> load_dataset("sample", name="lenbalanced_680k", split="train", size=30).num_rows
    30

    Args:
        source: A Hub id, a folder, a file, a Dataset, a DataFrame, an Arrow table or "sample".
            By default, the config's upstream.
        name: The config: full, 680k, lenbalanced_680k, lenbal6633_680k or owl_kd. Each is a preset
            of the options below, and any of them can be overridden. If the source already holds
            a config of this name, that is read as stored. With a source, the default is full.
        split: "train", or "validation" with `holdout`. By default, a dict of all splits.
        streaming: Reads rows as they are needed, and stores none.
        revision: A branch, tag or commit of a Hub source.
        token: For a private or gated source. By default, the one that you logged in with.
        cache_dir: Where to keep plans and prepared rows. By default, the `datasets` cache.
        num_proc: How many processes plan and prepare.
        download_mode: "force_redownload" ignores all that is cached.
    """
    modes = [mode.value for mode in datasets.DownloadMode]
    if download_mode is not None and getattr(download_mode, "value", download_mode) not in modes:
        raise F2LLMError(f"download_mode={download_mode!r} is not valid. Give one of {modes}.")
    mode = datasets.DownloadMode(download_mode or modes[0])
    with explaining_os_errors(), Downloads(enabled=not streaming) as downloads:
        builder = F2LLMTevatron(
            config_name=name,
            source=source,
            revision=revision,
            token=token,
            cache_dir=cache_dir and os.fspath(cache_dir),
            num_proc=num_proc,
            ignore_caches=mode == datasets.DownloadMode.FORCE_REDOWNLOAD,
            downloads=downloads,
            for_stream=streaming,
            **options,
        )
        load.refuse_unknown_splits(builder.job, split)
        if streaming:
            return builder.as_streaming_dataset(split)
        builder.download_and_prepare(download_mode=mode, num_proc=num_proc)
    LeftOutWarning(builder.job).give(builder.summary().dropped)
    return builder.as_dataset(split)


@shows_options
def summarize(
    source: SourceName = None, name: str | None = None, **options: Unpack[LoadSettings]
) -> Summary:
    """The counts of the `load_dataset` call with the same arguments. After that call, it is free.

    >>> summarize("sample", name="lenbal6633", size=30).bins
    {'<100': 20, '>=100': 10}
    """
    unused = ("split", "streaming", "download_mode")
    given: dict[str, Any] = {key: value for key, value in options.items() if key not in unused}
    return F2LLMTevatron(config_name=name, source=source, **given).summary()
