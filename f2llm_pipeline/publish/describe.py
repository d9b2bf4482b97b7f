"""From a finished staging to its manifest: the names, places and features of its files."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa

from f2llm_pipeline import __version__
from f2llm_pipeline.base.integrity import file_sha256
from f2llm_pipeline.plan.job import Job
from f2llm_pipeline.recipe.presets import PRESET_BY_NAME
from f2llm_pipeline.schemas.base import Schema
from f2llm_pipeline.sources.source import Source
from f2llm_pipeline.storage.manifest import (
    FORMAT_VERSION,
    CardConfig,
    DataFile,
    Manifest,
    content_digest,
)
from f2llm_pipeline.write.staging import Staging
from f2llm_pipeline.write.writers import StagedFile


def _aliases(config: str) -> list[str]:
    return list(PRESET_BY_NAME[config].names) if config in PRESET_BY_NAME else [config]


def config_names(config: str, job: Job) -> list[str]:
    """Every name under which the config's rows and its side tables load."""
    endings = ["", *(f"_{table.name}" for table in job.schema.side_tables)]
    return [name + ending for ending in endings for name in _aliases(config)]


def _jsonl_name(config: str, table: str) -> str:
    stem = PRESET_BY_NAME[config].jsonl_stem if config in PRESET_BY_NAME else config
    return f"{stem}_{table}.jsonl"


def claimed_globs(config: str, job: Job, format: str) -> list[str]:
    """Where the config's files will go, as far as is known before they are written."""
    globs = []
    for table in (*job.splits, *(table.name for table in job.schema.side_tables)):
        # A Parquet shard's name will hold a digest of the content.
        usual = (
            _jsonl_name(config, table) if format == "jsonl" else f"{config}/{table}-*-of-UNKNOWN"
        )
        globs += job.schema.read_by_trainer(config, table) or [usual]
        globs += filter(None, [job.schema.copy_path(config, table)] * (table in job.splits))
    return globs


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
    return "float64" if pa.types.is_floating(scalar) else str(scalar)


def shard_pattern(folder: str, table: str, shards: int, content: str) -> str:
    return f"{folder}/{table}-*-of-{shards:05}-{content[:8]}.parquet"


def data_files(parts: Sequence[StagedFile], pattern: str) -> list[DataFile]:
    return [
        DataFile(
            pattern.replace("*", f"{n:05}"), part.rows, part.bytes, part.data_bytes, part.sha256
        )
        for n, part in enumerate(parts)
    ]


def describe(staging: Staging, config: str, build_id: str) -> tuple[Manifest, dict[str, Path]]:
    """The manifest, and for each of its paths the staged file that belongs there."""
    job, area = staging.plan.job, staging.area
    streams = dict(sorted(staging.files.items()))
    # New content gets new names, so the old shards stay whole until the card points elsewhere.
    content = content_digest(file.sha256 for files in streams.values() for file in files)

    files, patterns, staged = defaultdict(list), defaultdict(list), {}
    for stream, parts in streams.items():
        shards = shard_pattern(config, stream.table, len(parts), content)
        usual = _jsonl_name(config, stream.table) if area.format == "jsonl" else shards
        patterns[stream.table].append(pattern := job.schema.file_path(config, stream) or usual)
        for file, part in zip(data_files(parts, pattern), parts, strict=True):
            files[stream.table].append(file)
            staged[file.path] = area.folder / part.name

    def card_config(ending: str, columns: pa.Schema, tables: dict[str, str]) -> CardConfig:
        return CardConfig(
            [name + ending for name in _aliases(config)],
            card_features(columns),
            {split: patterns[table] for split, table in tables.items()},
            {split: files[table] for split, table in tables.items()},
        )

    loadables = [card_config("", job.columns, {split: split for split in staging.plan.selections})]
    for table in job.schema.side_tables:
        columns = table.view(job.no_rows).schema
        loadables.append(card_config(f"_{table.name}", columns, {"train": table.name}))
    copies = {
        split: [_copy(job.schema, staged[files[split][0].path], files[split][0].rows, path, staged)]
        for split in staging.plan.selections
        if (path := job.schema.copy_path(config, split))
    }
    if copies:
        paths = {split: [copy.path] for split, (copy,) in copies.items()}
        loadables.append(CardConfig([], [], paths, copies))
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        built_with=__version__,
        config=config,
        preset=job.preset.name,
        build_id=build_id,
        format=area.format,
        summary=staging.summary(),
        rows_checksum=staging.checksum(),
        loadables=loadables,
        **provenance(job),
    )
    return manifest, staged


def _copy(schema: Schema, file: Path, rows: int, path: str, staged: dict[str, Path]) -> DataFile:
    staged[path] = copy = file.with_suffix(".copy")
    schema.write_copy(file, copy)
    size = copy.stat().st_size
    return DataFile(path, rows, size, size, file_sha256(copy))


def _origin_of(source: Source) -> dict[str, Any]:
    origin = source.origin
    return {
        "name": origin.name,
        "commit": origin.commit,
        "layout": source.title,
        "config": origin.config,
    }


def provenance(job: Job) -> dict[str, Any]:
    """Local files are known here by name and content, never by where they are."""
    recipe, parts = job.recipe.as_dict(), job.source.parts
    mix = (
        {"mix": {label: _origin_of(part) for label, part in parts.items()}}
        if len(parts) > 1
        else {}
    )
    recipe["decontaminate"] = [evaluation.name for evaluation in job.evaluation_sets]
    tokenizer = None
    if used := job.tokenizer:
        recipe["tokenizer"] = Path(used.name).name if used.is_local else used.name
        tokenizer = {"name": recipe["tokenizer"], "revision": used.revision, "local": used.is_local}
    return {
        "recipe": recipe,
        "source": {**_origin_of(job.source), **mix, "files": job.source.versions},
        "tokenizer": tokenizer,
        "evaluation_sets": [{"name": e.name, "sha256": e.fingerprint} for e in job.evaluation_sets],
    }
