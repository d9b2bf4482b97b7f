"""Damage to any one file that we keep never gives other rows."""

import shutil
import signal

import pytest
from datasets.data_files import EmptyDatasetError

from f2llm_tevatron import F2LLMError, build, summarize
from tests import data, reference, ways


def kinds_of(paths, root, depth):
    """One file of each kind: names that differ only in digests and numbers are one kind."""
    kinds = {}
    for path in sorted(path for path in paths if path.is_file() and path.stat().st_size):
        name = "" if len(path.stem) == 32 else path.name.strip("0123456789").split("-")[0]
        kinds.setdefault((*path.relative_to(root).parts[:depth], name, path.suffix), path)
    return list(kinds.values())


@pytest.mark.parametrize("damage", data.DAMAGES)
@pytest.mark.parametrize("name", ["lenbalanced_680k", "owl_kd"])
def test_a_damaged_cache_entry_is_made_again(configs, tmp_path, name, damage):
    source, options = configs[name]
    options = {**options, "dedupe": True, "holdout": 2, "schema": "flagembedding"}
    given = {"cache_dir": tmp_path, **options}
    expected, counts = ways.prepared(source, name, **given), summarize(source, name, **given)
    assert len(expected) == len(reference.rows(source, name, **options))

    ours = tmp_path / "f2llm_pipeline"
    # Facts differ in meaning though their names do not say so, and so do the two lookups.
    victims = [
        *ours.glob("statistics/*"),
        *ours.glob("text_stores/*/text"),
        *kinds_of(ours.rglob("*"), ours, 1),
    ]
    for path in victims:
        data.damage(path, damage)
        assert ways.streamed(source, name, **given) == expected, path
        assert summarize(source, name, **given) == counts, path
    prepared = tmp_path / "f2llm_tevatron"
    for path in kinds_of(prepared.rglob("*"), prepared, 1):
        victims.append(data.damage(path, damage))
        assert ways.prepared(source, name, **given) == expected, path
    kinds = {path.parent.name for path in victims} | {path.name for path in victims}
    assert {
        "statistics",
        "indexes",
        "counts",
        "first_values",
        "summaries",
        "seal",
        "dataset_info.json",
    } <= kinds


def test_a_damaged_sample_is_made_again(tmp_path):
    expected = ways.streamed("sample", "680k", cache_dir=tmp_path)
    data.damage(next(tmp_path.rglob("stdlib_modules.parquet")), "zeroed block")
    assert ways.streamed("sample", "680k", cache_dir=tmp_path) == expected


@pytest.mark.parametrize(
    ("out", "options"),
    [
        ("x.jsonl", {}),
        ("", {"format": "jsonl", "schema": "tevatron-ids"}),
        ("", {"shuffle": True}),
    ],
)
def test_damaged_unfinished_work_is_redone(f2llm, tmp_path, out, options):
    options = {"source": f2llm, "include": ["imdb", "paq"], "size": 60, **options}
    calm = tmp_path / "calm"
    changes = ways.count_changes("full", out=calm / (out or "data"), **options)
    kinds = set()
    for moment in (3, changes // 2, changes - 6):
        cut = tmp_path / f"cut at {moment}"
        ways.cut_off(moment, signal.SIGKILL, "full", out=cut / (out or "data"), **options)
        hidden = (path for path in cut.rglob("*") if ways.is_hidden(path.relative_to(cut)))
        victims = kinds_of(hidden, cut, 0)
        for path, damage in ((path, damage) for path in victims for damage in data.DAMAGES):
            folder = shutil.copytree(cut, tmp_path / "damaged")
            data.damage(folder / path.relative_to(cut), damage)
            try:
                build("full", out=folder / (out or "data"), **options)
            except F2LLMError as error:
                assert path.name == "publishing.json" and "--force" in str(error)  # noqa: PT017, PT018
                build("full", out=folder / (out or "data"), force=True, **options)
            assert ways.contents(folder) == ways.contents(calm), (path, damage)
            shutil.rmtree(folder)
            kinds.add(path.suffix)
    assert {".json", ".joined" if out or "format" in options else ".part"} <= kinds


def test_a_swap_whose_files_were_damaged_leaves_its_config_unloadable(f2llm, tmp_path):
    for moment in range(1, 99):
        ways.cut_off(moment * 2, signal.SIGKILL, "full", source=f2llm, out=tmp_path, include="imdb")
        if list(tmp_path.rglob("publishing.json")):
            break
    data.damage(
        next(tmp_path.rglob("*.part"), None) or next(tmp_path.glob("full/*")), "zeroed block"
    )
    build("680k", source=f2llm, out=tmp_path, size=3)
    with pytest.raises((FileNotFoundError, EmptyDatasetError)):
        ways.stock(tmp_path, "full")
    build("full", source=f2llm, out=tmp_path, include="imdb")
    assert len(ways.stock(tmp_path, "full")) > 0 == ways.cli("check", tmp_path).returncode


@pytest.mark.parametrize("format", ["parquet", "jsonl"])
def test_a_build_mends_damage_that_left_size_and_time_alone(f2llm, tmp_path, format):
    build("full", source=f2llm, out=tmp_path, format=format)
    whole = ways.contents(tmp_path)
    data.damage(next(tmp_path.rglob(f"*.{format}")), "zeroed block")
    assert "Build again" in ways.cli("check", tmp_path).stdout
    build("full", source=f2llm, out=tmp_path, format=format)
    assert ways.contents(tmp_path) == whole
