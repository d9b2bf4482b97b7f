"""What a dataset card tells its reader about one config."""

import re
from collections.abc import Iterable
from typing import Any

from f2llm_pipeline.recipe.options import Recipe
from f2llm_pipeline.recipe.presets import F2LLM, OWL, PRESET_BY_NAME, SAMPLE
from f2llm_pipeline.rows.summary import fate_rows
from f2llm_pipeline.storage.manifest import Manifest

_HUB = "https://huggingface.co/datasets"
_CREDITS = {
    F2LLM: "The texts keep the licences of the datasets that the F2LLM authors drew on.",
    OWL: "Its licence is Apache-2.0, and its scores come from the teacher "
    "Shuu12121/CodeSearch-ModernBERT-Crow-v3-large-len1024-Plus.",
}
_CREDITS[f"{F2LLM}-v2"] = _CREDITS[F2LLM]


def _plain(value: object) -> str:
    """Users' text as Markdown that shows it and does nothing else."""
    text = ", ".join(map(str, value)) if isinstance(value, list) else str(value)
    return re.sub(r"[^\w ,.=+-]|(?<![^\W_])_|_(?![^\W_])", lambda c: f"&#{ord(c[0])};", text)


def _table(header: tuple[str, str], rows: Iterable[tuple[object, object]]) -> list[str]:
    cells = [(name, f"{value:,}" if type(value) is int else value) for name, value in rows]
    lines = [f"| {_plain(name)} | {_plain(value)} |" for name, value in cells]
    return ["| {} | {} |".format(*header), "|---|---|", *lines, ""] if lines else []


def _type_of(feature: dict[str, Any]) -> str:
    item = feature.get("list")
    if isinstance(item, list):
        return "list of objects with " + ", ".join(field["name"] for field in item)
    return f"list of {item}" if item else str(feature["dtype"])


def _credit(source: dict[str, Any]) -> str:
    if "mix" in source:
        return " ".join(f"**{_plain(k)}**: {_credit(part)}" for k, part in source["mix"].items())
    name = source["name"]
    if name == SAMPLE:
        return "Made from Python's standard library, which is under the PSF License."
    if name is not None:
        licence = _CREDITS.get(name, "See that dataset's card for its licence and authors.")
        return f"Made from [{name}]({_HUB}/{name}) at commit `{source['commit']}`. {licence}"
    upstream = {"F2LLM": F2LLM, "scored tables": OWL}.get(source["layout"])
    credit = f"Made from local files ({source['layout']} layout), whose licence applies."
    if upstream:
        credit += f" If they are a copy of [{upstream}]({_HUB}/{upstream}): {_CREDITS[upstream]}"
    return credit


def _rebuild_command(manifest: Manifest) -> str:
    command = f"f2llm-tevatron build --recipe {manifest.path} --out FOLDER"
    parts = manifest.source.get("mix", {"": manifest.source})
    local_inputs = {
        **{
            f" --source {label}{'=' * bool(label)}SOURCE": part["name"] is None
            for label, part in parts.items()
        },
        " --tokenizer TOKENIZER": manifest.tokenizer and manifest.tokenizer["local"],
        " --decontaminate FILES": manifest.evaluation_sets,
    }
    return command + "".join(option for option, needed in local_inputs.items() if needed)


def _teacher_section(manifest: Manifest, record: dict[str, Any]) -> list[str]:
    settings, summary = record["settings"], manifest.summary
    counts = [
        *fate_rows(summary.rows_read, summary.dropped, 0, summary.rows_kept),
        *((f"distinct {name}", count) for name, count in record["texts"].items()),
        *((f"truncated {name}", count) for name, count in record["truncated"].items()),
    ]
    credits = [_credit(manifest.source)]
    if corpus := record.get("corpus"):
        credits.append("The corpus: " + _credit({**corpus, "layout": "documents"}))
    return [
        "## Scores, queries and documents",
        "",
        f"{summary.rows_kept:,} rows, made by `f2llm-tevatron {_plain(settings['command'])}` "
        f"{_plain(manifest.built_with)}. Each row of `scores` lists a positive and then its "
        f"negatives by id. The scores are model-labelled, by {_plain(settings['teacher'])}.",
        "",
        *credits,
        "",
        *_table(("Setting", "Value"), ((k, str(v)) for k, v in settings.items() if v is not None)),
        *_table(("Rows and texts", "Count"), counts),
        *_table(("Source", "Rows"), summary.sources.items()),
        "To turn these tables into training rows:",
        "",
        "    f2llm-tevatron build owl_kd --source THIS_DATASET --out FOLDER",
        "",
    ]


def section(manifest: Manifest) -> list[str]:
    if manifest.teacher:
        return _teacher_section(manifest, manifest.teacher)
    preset, summary = PRESET_BY_NAME[manifest.preset], manifest.summary
    defaults = Recipe().as_dict()
    options = [(k, v) for k, v in manifest.recipe.items() if v != defaults.get(k) or k == "seed"]
    counts = [
        ("read", summary.rows_read),
        *((f"dropped, {why.replace('_', ' ')}", rows) for why, rows in summary.dropped.items()),
        ("train", summary.rows_kept),
        *([("validation", summary.validation_rows)] if summary.validation_rows else []),
        ("kept with fewer than neg_k negatives", summary.short_rows),
    ]
    lines = [
        f"## {manifest.config}",
        "",
        f"{summary.rows_kept:,} rows in the `{manifest.recipe['schema']}` schema, built by "
        f"f2llm-tevatron {_plain(manifest.built_with)} from the `{preset.name}` preset.",
        "",
        _credit(manifest.source),
        "",
    ]
    for loadable in (each for each in manifest.loadables if each.names):
        header = (f"Column of `{loadable.names[0]}`", "Type")
        lines += _table(header, ((f["name"], _type_of(f)) for f in loadable.features))
    return [
        *lines,
        *_table(("Option", "Value"), ((name, _as_typed(value)) for name, value in options)),
        *_table(("Rows", "Count"), counts),
        *_table(("Query tokens", "Rows"), summary.bins.items()),
        *_table(("Source", "Rows"), summary.sources.items()),
        "To rebuild these rows:",
        "",
        f"    {_rebuild_command(manifest)}",
        "",
    ]


def _as_typed(value: object) -> object:
    """Numbers among the options appear as they would be typed."""
    return value if isinstance(value, list) else str(value)
