"""From a finished staging to its manifest: the names, places and features of its files."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import pyarrow as pa

from f2llm_pipeline import __version__
from f2llm_pipeline.job import Job
from f2llm_pipeline.output.manifest import (
    FORMAT_VERSION,
    DataFile,
    Loadable,
    Manifest,
    content_digest,
)
from f2llm_pipeline.output.sink import CORPUS, file_stem
from f2llm_pipeline.output.staging import Staging
from f2llm_pipeline.recipe import PRESET_BY_NAME
from f2llm_pipeline.sources.names import NO_IN_BATCH_FOLDER, NO_IN_BATCH_NEGATIVES

_CORPUS_SCHEMA = pa.schema({"docid": pa.string(), "text": pa.string()})


def config_names(config: str, job: Job) -> list[list[str]]:
    """The names of the config's rows and, if it has one, of its corpus."""
    names = list(PRESET_BY_NAME[config].names) if config in PRESET_BY_NAME else [config]
    has_corpus = job.recipe.schema == "tevatron-ids"
    return [names, [f"{name}_{CORPUS}" for name in names]] if has_corpus else [names]


def jsonl_name(config: str, split: str) -> str:
    stem = PRESET_BY_NAME[config].jsonl_stem if config in PRESET_BY_NAME else config
    return f"{stem}_{split}.jsonl"


def flagembedding_path(config: str, split: str, stem: str) -> str:
    """FlagEmbedding takes "no in-batch negatives" from the name of the folder that it is given."""
    folder = config if split == "train" else f"{config}.{split}"
    mark = NO_IN_BATCH_FOLDER if stem.endswith(NO_IN_BATCH_NEGATIVES) else ""
    return f"{folder}{mark}/{stem}.jsonl"


def foreseen_paths(config: str, job: Job, format: str) -> list[str]:
    """Where the config's files may go. A Parquet shard's name is known only in part."""
    splits = [*job.splits, *[CORPUS] * (len(config_names(config, job)) - 1)]
    if job.recipe.schema == "flagembedding":
        stems = {file_stem(file.name) for file in job.source.files}
        stems |= {stem + NO_IN_BATCH_NEGATIVES for stem in stems}
        return [flagembedding_path(config, split, stem) for split in splits for stem in stems]
    if format == "jsonl":
        return [jsonl_name(config, split) for split in splits]
    return [f"{config}/{split}-*.parquet" for split in splits]


def card_features(fields: pa.Schema | pa.StructType) -> list[dict[str, Any]]:
    """Features as a card lists them, in the form that `datasets` 3.6 and later all read."""
    features = []
    for field in fields:
        if not pa.types.is_list(field.type):
            features.append({"name": field.name, "dtype": _dtype(field.type)})
        elif pa.types.is_struct(item := field.type.value_type):
            features.append({"name": field.name, "list": card_features(item)})
        else:
            features.append({"name": field.name, "list": _dtype(item)})
    return features


def _dtype(scalar: pa.DataType) -> Any:
    return "float64" if pa.types.is_floating(scalar) else "string"


def describe(staging: Staging, config: str, build_id: str) -> tuple[Manifest, dict[str, Path]]:
    """The manifest, and for each of its paths the staged file that belongs there."""
    job, target = staging.plan.job, staging.target
    streams = dict(sorted(staging.streams.items()))
    parts = [part for stream in streams.values() for part in stream]
    # New content gets new names, so the old shards stay whole until the card points elsewhere.
    content = content_digest(part.sha256 for part in parts)[:8]

    files, patterns, staged = defaultdict(list), defaultdict(list), {}
    for stream, stream_parts in streams.items():
        split, _, source_file = stream.partition("/")
        if source_file:
            pattern = flagembedding_path(config, split, source_file)
        elif target.format == "jsonl":
            pattern = jsonl_name(config, split)
        else:
            pattern = f"{config}/{split}-*-of-{len(stream_parts):05}-{content}.parquet"
        patterns[split].append(pattern)
        for number, part in enumerate(stream_parts):
            path = pattern.replace("*", f"{number:05}")
            files[split].append(DataFile(path, part.rows, part.bytes, part.data_bytes, part.sha256))
            staged[path] = target.folder / part.file

    row_names, *corpus_names = config_names(config, job)
    loadables = [
        Loadable(
            names,
            card_features(schema),
            {split: patterns[stream] for split, stream in splits.items()},
            {split: files[stream] for split, stream in splits.items()},
        )
        for names, schema, splits in [
            (row_names, job.schema, {split: split for split in job.splits}),
            *((names, _CORPUS_SCHEMA, {"train": CORPUS}) for names in corpus_names),
        ]
    ]
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        built_with=__version__,
        config=config,
        preset=job.preset.name,
        build_id=build_id,
        format=target.format,
        summary=staging.summary(),
        rows_checksum=staging.checksum(),
        loadables=loadables,
        **_provenance(job),
    )
    return manifest, staged


def _provenance(job: Job) -> dict[str, Any]:
    """Local files are known here by name and content, never by where they are."""
    recipe, origin = job.recipe.as_dict(), job.source.origin
    recipe["decontaminate"] = [evaluation.name for evaluation in job.evaluation_sets]
    tokenizer = None
    if used := job.tokenizer:
        recipe["tokenizer"] = Path(used.name).name if used.is_local else used.name
        tokenizer = {"name": recipe["tokenizer"], "revision": used.revision, "local": used.is_local}
    return {
        "recipe": recipe,
        "source": {
            "name": origin.name,
            "commit": origin.commit,
            "layout": job.source.layout.title,
            "files": [file.version for file in job.source.inputs],
        },
        "tokenizer": tokenizer,
        "evaluation_sets": [{"name": e.name, "sha256": e.fingerprint} for e in job.evaluation_sets],
    }
