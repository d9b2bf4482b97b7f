"""What a teacher's folder records of its making."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from f2llm_pipeline import __version__
from f2llm_pipeline.base.cache import digest
from f2llm_pipeline.base.errors import F2LLMError
from f2llm_pipeline.base.reports import ReportTable, Section
from f2llm_pipeline.publish.describe import card_features, data_files, provenance, shard_pattern
from f2llm_pipeline.publish.destination import BuildRequest
from f2llm_pipeline.recipe.teacher_options import SCORE_OPTIONS
from f2llm_pipeline.rows.counts import totals
from f2llm_pipeline.rows.summary import Summary, fate_rows, guess_tables
from f2llm_pipeline.sources.corpus import Corpus
from f2llm_pipeline.storage.manifest import FORMAT_VERSION, CardConfig, Manifest, content_digest
from f2llm_pipeline.storage.origin import Origin
from f2llm_pipeline.teacher.inputs import Inputs
from f2llm_pipeline.teacher.tables import TABLES, WrittenTables


@dataclass(frozen=True)
class TeacherRequest(BuildRequest):
    corpus: Corpus | None = None
    settings: dict[str, Any] = field(default_factory=dict)

    @property
    def build_id(self) -> str:
        return digest(super().build_id, self.corpus and self.corpus.fingerprint, self.settings)

    @property
    def names(self) -> list[str]:
        return list(TABLES)

    @property
    def globs(self) -> list[str]:
        return [f"{table}/*.parquet" for table in TABLES]

    @property
    def origins(self) -> list[Origin]:
        return super().origins + ([self.corpus.origin] if self.corpus else [])


@dataclass(frozen=True)
class TeacherSummary(Summary):
    """A row with several positives counts once for each. Short rows lack some of `depth`."""

    # The teacher, and every option as it was settled.
    settings: dict[str, Any]
    # The distinct queries and documents, or pairs, that the teacher read, and those that it cut.
    texts: dict[str, int]
    truncated: dict[str, int]
    # Ids that named two things, and so got their position too.
    renamed_ids: int

    @classmethod
    def of(cls, manifest: Manifest) -> TeacherSummary:
        record = {k: v for k, v in (manifest.teacher or {}).items() if k != "corpus"}
        return cls(**vars(manifest.summary), **record)

    def sections(self) -> list[Section]:
        settings = [
            (k, repr(v) if k.endswith("prompt") else str(v))
            for k, v in self.settings.items()
            if v is not None
        ]
        rows = fate_rows(self.rows_read, self.dropped, 0, self.rows_kept)
        rows += [("  with fewer than depth negatives", self.short_rows)] * (
            "depth" in self.settings
        )
        rows += [("repeated ids that were renamed", self.renamed_ids)] * bool(self.renamed_ids)
        texts = [(name, count, self.truncated[name]) for name, count in self.texts.items()]
        return [
            *guess_tables(self.columns, self.skipped_files, {}),
            ReportTable(("setting", "value"), settings),
            ReportTable(("texts", "distinct", "truncated"), texts),
            ReportTable(("rows", "count"), rows),
        ]


def _summary(request: TeacherRequest, inputs: Inputs, written: WrittenTables) -> Summary:
    sources, tasks, task_types = totals(written.counts)
    kept = sum(sources.values())
    if not sources:
        raise F2LLMError("The teacher ranks no positive high enough. Raise max_positive_rank.")
    not_found = int(inputs.spans[:, 1].sum()) - kept
    dropped = +Counter({**inputs.counts["dropped"], "positive_not_found": not_found})
    source, corpus = request.job.source, request.corpus
    return Summary(
        rows_read=kept + dropped.total(),
        rows_kept=kept,
        validation_rows=0,
        dropped=dict(dropped),
        short_rows=sum(counts.short_rows for counts in written.counts),
        bins={},
        sources=sources,
        tasks=tasks,
        task_types=task_types,
        columns=source.columns | (corpus.columns if corpus else {}),
        skipped_files=source.skipped_files | (corpus.skipped_files if corpus else {}),
        evaluation_files={},
    )


def describe_tables(
    request: TeacherRequest,
    inputs: Inputs,
    written: WrittenTables,
    texts: dict[str, dict[str, int]],
    folder: Path,
) -> tuple[Manifest, dict[str, Path]]:
    """The manifest, and for each of its paths the staged file that belongs there."""
    summary, loadables, staged = _summary(request, inputs, written), [], dict[str, Path]()
    content = content_digest(file.sha256 for table in TABLES for file in written.files[table])
    for table in TABLES:
        parts = written.files[table]
        files = data_files(parts, pattern := shard_pattern(table, "train", len(parts), content))
        staged |= {file.path: folder / part.name for file, part in zip(files, parts, strict=True)}
        features = card_features(written.columns[table])
        loadables.append(CardConfig([table], features, {"train": [pattern]}, {"train": files}))
    made_from, corpus = provenance(request.job), request.corpus
    reading = SCORE_OPTIONS.keys() - request.settings.keys()
    made_from["recipe"] = {k: v for k, v in made_from["recipe"].items() if k in reading}
    record = {"settings": request.settings, **texts, "renamed_ids": inputs.counts["renamed_ids"]}
    if corpus:
        files_read = [file.version for file in corpus.files]
        record["corpus"] = {
            "name": corpus.origin.name,
            "commit": corpus.origin.commit,
            "files": files_read,
        }
    manifest = Manifest(
        format_version=FORMAT_VERSION,
        built_with=__version__,
        config=request.config,
        preset=request.job.preset.name,
        build_id=request.build_id,
        format=request.format,
        summary=summary,
        rows_checksum=content,
        loadables=loadables,
        teacher=record,
        **made_from,
    )
    return manifest, staged
