"""The same rows read alike in every format and shape, and all that we write reads back."""

import random
import zlib

import pytest

from f2llm_tevatron import build, check, load_dataset
from tests import data, reference, shapes, ways

ODD = [
    "007",
    "1e3",
    "NULL",
    "N/A",
    "true",
    " spaced ",
    "a;b,c|d",
    '"',
    "it's",
    "[1] cited",
    "a\r\nb",
]


def random_rows(rng):
    width, texts = rng.randint(2, 4), rng.sample(ODD, 4)
    while len(texts) < 40:
        texts.append(f"{data.prose(rng, rng.randint(1, 6))} {len(texts)}")
    rng.shuffle(texts)
    passages = (rng.sample(texts[9:], 1 + width) for _ in range(rng.randint(3, 9)))
    return [(texts[n], first, others) for n, (first, *others) in enumerate(passages)]


def cluttered(rng, rows):
    order = [*rows[0], "lang", "weight"]
    rng.shuffle(order)
    return [{key: {**row, "lang": "en", "weight": 0.5}[key] for key in order} for row in rows]


@pytest.mark.parametrize("shape", shapes.SHAPES)
def test_every_format_and_shape_reads_alike(tmp_path, shape):
    for format, write in {**shapes.FORMATS, **shapes.IN_MEMORY}.items():
        rng = random.Random(zlib.crc32(f"{shape} {format}".encode()))
        rows, source = random_rows(rng), tmp_path / format
        tables = {name: cluttered(rng, table) for name, table in shapes.SHAPES[shape](rows).items()}
        if format in shapes.FORMATS:
            for name, table in tables.items():
                (source / name).parent.mkdir(parents=True, exist_ok=True)
                write(source / name, table)
        elif len(tables) == 1:
            source = write(tables["rows"])
        else:
            continue
        built = ways.built(source, neg_k="all")
        assert shapes.texts_of(built) == rows, format
        passages = [r["positive_passages"] + r["negative_passages"] for r in built]
        expected = [shapes.scores(row[2]) if "scored" in shape else None for row in rows]
        assert [
            [p["score"] for p in ps] if "score" in ps[0] else None for ps in passages
        ] == expected


def test_unlike_shapes_and_formats_share_a_folder(tmp_path):
    rng, expected = random.Random(0), []
    inline = [shape for shape, make in shapes.SHAPES.items() if len(make(random_rows(rng))) == 1]
    for letter, shape in zip("abcdefghijklm", inline, strict=False):
        expected += (rows := random_rows(rng))
        rng.choice(list(shapes.FORMATS.values()))(
            tmp_path / letter, shapes.SHAPES[shape](rows)["rows"]
        )
    built = ways.built(tmp_path)
    assert shapes.texts_of(built) == expected
    assert len({row["query_id"] for row in built}) == len(built)


SCHEMAS = ["tevatron", "tevatron-ids", "sentence-transformers", "pylate", "flagembedding"]


def texts_and_scores(rows, scored):
    return sorted(
        (row["query"], sorted((p["text"], p["score"] if scored else 0) for p in row[side]))
        for row in rows
        for side in ("positive_passages", "negative_passages")
    )


@pytest.mark.parametrize("schema", SCHEMAS)
@pytest.mark.parametrize("format", [None, "jsonl"])
def test_all_that_we_write_reads_back(owl, tmp_path, schema, format):
    options, scored = {"neg_k": 9, "holdout": 4}, schema != "tevatron-ids"
    build(
        "owl_kd",
        source=owl,
        out=tmp_path,
        config_name="mine",
        schema=schema,
        format=format,
        **options,
    )
    splits, _ = reference.build(owl, "owl_kd", **options)
    for name in ("mine", None):
        loaded = load_dataset(tmp_path, name, schema="tevatron")
        assert loaded.keys() == splits.keys()
        for split, rows in splits.items():
            assert texts_and_scores(loaded[split], scored) == texts_and_scores(rows, scored)
    if scored:
        assert ways.streamed(tmp_path, "mine") == ways.stock(tmp_path, "mine")

    # Without its manifest, it is files like anyone's.
    for path in (
        *tmp_path.glob("manifests/*"),
        tmp_path / "README.md",
        *tmp_path.glob(".*/*ignore"),
    ):
        path.unlink()
    plain = ways.built(tmp_path, neg_k="all")
    assert texts_and_scores(plain, scored) == texts_and_scores(splits["train"], scored)
    for path in tmp_path.glob("mine/train-00000-*.parquet" if scored else "nothing"):
        assert check(path).problems == {}


def test_banking77_gives_its_training_pairs_and_no_test_query(real):
    folder = real / "beir" / "banking77"
    texts = {row["_id"]: row["text"] for row in data.read_jsonl(folder / "queries.jsonl")}
    train, test = (
        {
            texts[line.split("\t")[0]]
            for line in (folder / f"qrels/{split}.tsv").read_text().splitlines()[1:]
        }
        for split in ("train", "test")
    )

    def letters(query):
        return "".join(filter(str.isalnum, query.lower()))

    rows, leaked = ways.prepared(folder, neg_k=0), set(map(letters, test))
    assert {row["query"] for row in rows} == {q for q in train if letters(q) not in leaked}
    assert {(len(r["positive_passages"]), len(r["negative_passages"])) for r in rows} == {(5, 0)}
