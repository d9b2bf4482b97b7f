"""The benchmark's tables."""

import re

from benchmarks import forms, generate
from benchmarks.link import first_rows, link
from benchmarks.measure import CLI, Cost, floor_command, row, table
from benchmarks.teachers import searching, teachers

SAMPLED = ("680k", "lenbalanced_680k", "lenbal6633_680k")
ONE_FILE = {"files": {"paq": 1}}


def _against(ours, other):
    if other is None:
        return ""
    speed, memory = other.seconds / ours.seconds, other.megabytes / ours.megabytes
    return f"**{speed:.2f}×** ({other.seconds:.1f} s; {memory:.1f}× the memory)"


def _floor(bench, arguments, script):
    floor = bench.time(*floor_command(*arguments))
    return f"{floor} ({script.seconds / floor.seconds:.2f}×)"


def targets(bench):
    """Each config against the script, DuckDB and the floor."""
    f2llm, size, scripts = bench.data("f2llm"), bench.rows // 9, {}
    table("Job", "Ours", "Row-by-row script", "DuckDB", "Floor, against the script")
    for name in ("full", *SAMPLED, "owl_kd"):
        source = bench.data("scored", passage_bytes=900) if name == "owl_kd" else f2llm
        arguments = (name, source, bench.out / "rows.jsonl", size)
        ours = bench.build(name, source, *(("--size", size) if name in SAMPLED else ()))
        scripts[name] = bench.module("script", *arguments)
        sql = None if name.startswith("len") else bench.module("sql", *arguments)
        floor = _floor(bench, arguments, scripts[name])
        row(f"`{name}`", ours, _against(ours, scripts[name]), _against(ours, sql), floor)
    for label, rows, shape in (
        ("10 KB passages", bench.rows // 16, {"passage_bytes": 10_000}),
        ("row groups of 100", bench.rows, {"row_group_rows": 100}),
    ):
        source = bench.data("f2llm", re.sub(r"\W", "", label), rows, seed=1, **shape)
        arguments = ("full", source, bench.out / "rows.jsonl", size)
        ours, script = bench.build("full", source), bench.module("script", *arguments)
        row(f"`full`, {label}", ours, _against(ours, script), "", _floor(bench, arguments, script))
    ours = bench.build(" ".join(SAMPLED), f2llm, "--size", size, "--format", "jsonl", out="folder")
    runs = [scripts[name] for name in SAMPLED]
    three = Cost(sum(cost.seconds for cost in runs), max(cost.megabytes for cost in runs), "")
    row("the three sampled configs in one build", ours, _against(ours, three), "", "")
    for use, baselines in {
        "prepare": {"prepared `full`, `num_proc=2`": "prepare-script"},
        "stream": {
            "iterating `full`, features declared": "stream-script",
            "the same, against a script that declares none": "stream-bare-script",
        },
    }.items():
        ours = bench.module("loads", use, f2llm)
        for label, baseline in baselines.items():
            row(label, ours, _against(ours, bench.module("loads", baseline, f2llm)), "", "")


def shapes(bench):
    """Other outputs, and inputs of other shapes."""
    f2llm, owl, rows = bench.data("f2llm"), bench.data("scored", passage_bytes=900), bench.rows // 4
    table("Output", "`full`", "`owl_kd`")
    for label, out, *options in (
        ("Parquet folder", "folder"),
        ("JSONL folder", "folder", "--format", "jsonl"),
        ("Parquet folder, `--shuffle`", "folder", "--shuffle"),
        ("`tevatron-ids`", "folder", "--schema", "tevatron-ids"),
        ("`sentence-transformers`", "folder", "--schema", "sentence-transformers"),
        ("`flagembedding`", "folder", "--schema", "flagembedding"),
        ("`pylate`", "folder", "--schema", "pylate"),
    ):
        full = "" if "pylate" in options else bench.build("full", f2llm, *options, out=out)
        row(label, full, bench.build("owl_kd", owl, *options, out=out))

    table("Input", "Rows", "`full`", "Script", "`lenbalanced_680k`", "Script")
    for label, count, settings, shape in (
        ("start-up", 1000, None, {}),
        ("one file with one row group", rows, ONE_FILE, {}),
        ("60-byte passages", bench.rows, None, {"passage_bytes": 60}),
        ("Cyrillic text", rows, None, {"latin": False}),
    ):
        source = bench.data("f2llm", re.sub(r"\W", "", label), count, settings, seed=1, **shape)
        cells, size = [], count // 12
        for name, options in (("full", ()), ("lenbalanced_680k", ("--size", size))):
            ours = bench.build(name, source, *options)
            script = bench.module("script", name, source, bench.out / "rows.jsonl", size)
            cells += [ours, f"{script.seconds / ours.seconds:.1f}×"]
        row(label, f"{count:,}", *cells)


def growth(bench):
    """Each source, option and command at two sizes, ten times apart."""
    queries = bench.folder / "queries.txt"
    bench.clear()
    queries.write_text("".join(f"query number {n}\n" for n in range(10_000)))

    def source(layout):
        return lambda rows: bench.build("full", bench.data(layout, rows=rows))

    def option(*options):
        return lambda rows: bench.build(
            "full", bench.data("f2llm", rows=rows), *options, out="folder"
        )

    def command(layout, *words, file=""):
        return lambda rows: bench.time(
            *CLI, *words, bench.data(layout, rows=rows) / file, "--quiet"
        )

    jobs = {
        "Tevatron JSONL": source("tevatron"),
        "FlagEmbedding JSONL, gzipped": source("flagembedding"),
        "sentence-transformers Parquet": source("tuples"),
        "LightOn tables": source("lighton"),
        "`--dedupe`": option("--dedupe"),
        "`--holdout 1000`": option("--holdout", 1000),
        "`--decontaminate`": option("--decontaminate", queries),
        "`--max-per-source 3000`": option("--max-per-source", 3000),
        "`--instruction strip`": option("--instruction", "strip"),
        "`--shuffle`": option("--shuffle"),
        "`inspect full`": command("f2llm", "inspect", "full", "--source"),
        "`inspect owl_kd`": command("lighton", "inspect", "owl_kd", "--source"),
        "`check FILE`": command("tevatron", "check", file="rows.jsonl"),
    }
    sizes = (bench.rows // 10, bench.rows)
    table("Job", *(f"{rows:,} rows" for rows in sizes))
    for label, job in jobs.items():
        row(label, *map(job, sizes))


def reading(bench):
    """Each format and shape through `load_dataset`, against stock loading and a `map`."""
    sizes = {bench.rows: 640, 10 * bench.rows: 60}
    table("Source", "Rows", "Ours", "`map`", "`map(batched=True, num_proc=2)`")
    for form in forms.FORMS:
        stored = "Arrow" if form == "in memory" else form
        for rows, size in sizes.items():
            label = re.sub(r"\W", "", stored)
            source = bench.data("form", label, rows, {"form": stored}, passage_bytes=size)
            ours, *others = (
                bench.module("forms", way, source, form) for way in ("ours", "plain", "tuned")
            )
            row(form, f"{rows:,}", ours, *(f"{e.seconds / ours.seconds:.1f}×" for e in others))


def limits(bench):
    """Inputs that are large in other ways than their rows."""
    table("Input", "Cost")
    for files in (250, 500, 1000):
        source = bench.data("many_files", str(files), 100 * files, {"files": files})
        row(f"Owl with {files:,} files a table", bench.build("owl_kd", source))
    source, queries = bench.data("f2llm", rows=1000), bench.folder / "queries.tsv"
    for lines in (1_000_000, 2_000_000):
        queries.write_text("".join(f"{n}\tquery {n} of it\n" for n in range(lines)))
        label = f"`--decontaminate` with {queries.stat().st_size / 1e6:.0f} MB of queries"
        row(label, bench.build("full", source, "--decontaminate", queries))


def mixes(bench):
    """Quotas over many sources, and a mix against its parts."""
    files = {f"source{n:03}x": 1 + n % 7 for n in range(500)}
    many = bench.data("f2llm", "500", 5_933_964, {"files": files}, passage_bytes=10)
    table("5.9M rows in 500 sources", "Plan, with its statistics cached")
    for line in bench.module("plans", many).output.splitlines():
        row(*line.split("\t"))
    weights = ("--source-weights", "natural")
    row("the whole build, with both quotas", bench.build("lenbalanced", many, *weights, out="x"))

    parts = {"f2llm": bench.data("f2llm"), "owl": bench.data("scored", passage_bytes=900)}
    table("Mix", "Cost", "Its parts, one after the other", "Ratio")
    for label, sizes in (
        ("all rows", None),
        ("7 to 3", (bench.rows * 7 // 40, bench.rows * 3 // 40)),
    ):
        apart = sum(
            bench.build("full", source, *(("--size", sizes[n]) if sizes else ()), out="x").seconds
            for n, source in enumerate(parts.values())
        )
        options = ("--size", sum(sizes), "--source-weights", "f2llm=7", "owl=3") if sizes else ()
        first, second = (f"{name}={source}" for name, source in parts.items())
        mix = bench.build("full", first, "--source", second, *options, out="x")
        row(label, mix, f"{apart:.1f} s", f"**{mix.seconds / apart:.2f}×**")


def true_size(bench):
    """The real row counts, with short passages. Needs about 25 GB of disk."""
    big = {
        "paq": 469_386,
        "paq_part2": 469_385,
        "stackexchange": 377_353,
        "stackexchange_part2": 377_352,
    }
    others = {f"mqa_{n}": 72_875 for n in range(44)} | {"imdb": 200_000}
    others |= {f"reddit_clustering_{n}": 63_845 for n in range(13)}
    f2llm = bench.data("f2llm", "true", 5_933_964, {"files": big | others}, passage_bytes=60)
    long_go = {"bytes_of": {"go": 1700}}
    owl = bench.data("scored", "true", sum(generate.OWL_ROWS.values()), long_go, passage_bytes=150)
    table("At the true row counts", "Cost", "Rows, and their bins")
    for names, source in (*((name, f2llm) for name in ("full", *SAMPLED)), ("owl_kd", owl)):
        cost = bench.build(names, source, out="folder")
        counts = re.findall(r"(?:kept|query tokens) +([\d,]+)", cost.output)
        row(f"`{names}`", cost, " / ".join(counts))
    cost = bench.build("full", f2llm, "--dedupe", "--holdout", 10_000, "--shuffle", out="folder")
    row(
        "`full --dedupe --holdout 10000 --shuffle`",
        cost,
        *re.findall(r"kept +([\d,]+)", cost.output),
    )


SUITES = {
    suite.__name__: suite
    for suite in (
        targets,
        shapes,
        growth,
        reading,
        limits,
        link,
        first_rows,
        true_size,
        mixes,
        teachers,
        searching,
    )
}
