"""Each job that SQL can do, as a tuned DuckDB query.

The queries get an easier task than ours wherever that is faster: rows come in any order, negatives
are a hashed run of columns, and repeats among them are not looked for.
"""

import sys
from pathlib import Path

import duckdb

from benchmarks.script import NOT_RETRIEVAL

NEGATIVES = ", ".join(f"negative_{n}" for n in range(1, 25))
FILES = "read_parquet($files, union_by_name = true)"
ROWS = f"""
    SELECT (file_index::BIGINT * 100000000 + file_row_number)::VARCHAR AS query_id, query,
        [{{docid: md5(passage), title: '', text: passage}}] AS positive_passages,
        [{{docid: md5(t), title: '', text: t}} FOR t IN
            [{NEGATIVES}][first : first + 6] IF t <> '' AND t <> passage] AS negative_passages
    FROM (SELECT *, file_index, file_row_number,
            IF(negative_2 IS NULL, 1, 1 + (hash(file_row_number) % 18)::INT) AS first
          FROM {FILES} WHERE query <> '' AND passage <> '' %s)
"""
KEY = "hash(file_index, file_row_number)"
# The cut-off key comes from row numbers alone, so the text is scanned only once.
CUT_OFF = f"SELECT max(key) FROM (SELECT {KEY} AS key FROM {FILES} ORDER BY key LIMIT $size)"
OWL = """
    WITH documents AS MATERIALIZED (
        SELECT document_id, document, md5(document) AS docid FROM read_parquet($documents)
    ), chosen AS (
        SELECT query_id, document_ids, scores,
            [i FOR i IN range(2, len(scores) + 1)
             IF scores[i] < 0.99 * scores[1] AND scores[i] <> -1][:7] AS hard
        FROM read_parquet($scores) WHERE scores[1] <> -1
    ), picked AS (
        SELECT query_id, list_select(document_ids, [1] || hard) AS ids,
            list_select(scores, [1] || hard) AS scores
        FROM chosen WHERE len(hard) > 0
    )
    SELECT query_id, query, [%s] AS positive_passages,
        [%s][:len(ids) - 1] AS negative_passages, $language AS language
    FROM picked JOIN read_parquet($queries) USING (query_id) %s
"""


def copy(query, out, **parameters):
    duckdb.execute(f"COPY ({query}) TO '{out}' (FORMAT json)", parameters)


def owl_kd(source, out):
    """A join for each of the eight passages beats unnesting and grouping again."""
    passages = [
        f"{{docid: d{n}.docid, title: '', text: d{n}.document, score: scores[{n}]}}"
        for n in range(1, 9)
    ]
    joins = " ".join(
        f"LEFT JOIN documents d{n} ON d{n}.document_id = ids[{n}]" for n in range(1, 9)
    )
    for folder in sorted(source.glob("scores_*")):
        language = folder.name.removeprefix("scores_")
        tables = {
            t: f"{source}/{t}_{language}/*.parquet" for t in ("queries", "documents", "scores")
        }
        query = OWL % (passages[0], ", ".join(passages[1:]), joins)
        copy(query, f"{out}.{language}", language=language, **tables)


if __name__ == "__main__":
    name, source, out, size = sys.argv[1:]
    duckdb.execute("SET preserve_insertion_order = false; SET enable_progress_bar = false")
    paths = sorted(Path(source).glob("*.parquet"))
    if name == "owl_kd":
        owl_kd(Path(source), out)
    elif name == "full":
        copy(ROWS.replace("%s", ""), out, files=list(map(str, paths)))
    else:
        files = [str(path) for path in paths if path.stem not in NOT_RETRIEVAL]
        (cut_off,) = duckdb.execute(CUT_OFF, {"files": files, "size": int(size)}).fetchone()
        copy(ROWS.replace("%s", f"AND {KEY} <= {cut_off}"), out, files=files)
