"""CSV and TSV as people save them give the clean file's rows, or a message that names the cause."""

import pytest

from f2llm_pipeline.formats import delimited
from f2llm_tevatron import F2LLMError
from tests import shapes, ways

ROWS = [("who is 007", "007", ['a "spy", sort\nof']), ("what; why", "1,5", ["NA"])]
CLEAN = 'query,positive,negative\nwho is 007,007,"a ""spy"", sort\nof"\nwhat; why,"1,5",NA\n'
SEMICOLONS = 'query;positive;negative\nwho is 007;007;"a ""spy"", sort\nof"\n"what; why";1,5;NA\n'
TABS = SEMICOLONS.replace("; ", "§").replace(";", "\t").replace("§", "; ")


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", CLEAN),
        ("a.csv", "\ufeff" + CLEAN.replace("\n", "\r\n").replace("sort\r", "sort")),
        ("a.csv", CLEAN.replace("\n", "\r").replace("sort\r", "sort\n")),
        ("a.csv", CLEAN.rstrip()),
        ("a.csv", "\n,,\n" + CLEAN.replace("what", ",,\n\nwhat") + ",,\n \n"),
        ("a.csv", "Training data, spring\n\n" + CLEAN),
        ("a.csv", "Training data,,\n,,\n" + CLEAN),
        ("a.csv", CLEAN.replace("query,positive", " Query , Positive")),
        (
            "a.csv",
            CLEAN.replace("query", ",query").replace("who", "0,who").replace("what", "1,what"),
        ),
        ("a.csv", SEMICOLONS),
        ("a.csv", "sep=;\n" + SEMICOLONS),
        ("a.csv", TABS),
        ("a.tsv", TABS),
        ("a.tsv", CLEAN),
        ("a.csv", CLEAN.replace("query,positive", "Query Text,Positive Text")),
        ("a.tsv", "My training data\t\t\n" + TABS),
        ("a.tsv", TABS.partition("\n")[2]),
    ],
)
def test_the_clean_files_rows(tmp_path, monkeypatch, name, text):
    monkeypatch.setattr(delimited, "_SCAN_BYTES", 7)  # so that quotes straddle blocks
    (tmp_path / name).write_bytes(text.encode())
    assert shapes.texts_of(ways.built(tmp_path / name)) == ROWS


def test_quotes_that_close_no_cell_are_text_in_a_tsv(tmp_path):
    (tmp_path / "a.tsv").write_text('who said it\t"Hi" he said\t"open\nand this\t"whole"\tx\n')
    assert shapes.texts_of(ways.built(tmp_path)) == [
        ("who said it", '"Hi" he said', ['"open']),
        ("and this", '"whole"', ["x"]),
    ]


def test_lists_as_numpy_prints_them_stay_apart(tmp_path):
    (tmp_path / "a.csv").write_text(
        "query,pos,neg,scores\nq,['p'],\"['a b'\n 'c']\",[1.  0.5 0. ]\n"
    )
    (row,) = ways.built(tmp_path)
    assert [(p["text"], p["score"]) for p in row["negative_passages"]] == [("a b", 0.5), ("c", 0)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.encode("utf-16"), "Save it as CSV UTF-8"),
        (CLEAN.replace("why", "café").encode("cp1252"), "Save it as CSV UTF-8"),
        ((CLEAN + '"Hi" he said,b,c\n').encode(), "line 5: a cell's quotes"),
        ((CLEAN + 'a,b,"never closed\nd,e,f\n').encode(), "line 5: a cell's quotes"),
        ((CLEAN + "one, two,b,c\n").encode(), "Expected 3 columns, got 4: one, two"),
        (CLEAN.replace("positive", "query").encode(), "two columns of one name"),
        (b"query, pos, neg\nq, p, n\n", "a space after each separator"),
        (b"query,pos,neg,pos_score,neg_score\nq,p,n,1,0\nr,p,n,#N/A,0\n", "#n/a"),
        (CLEAN.partition("\n")[2].encode(), "no query column"),
        (
            b"query;pos;neg;pos_score;neg_score\nq;p;n;0,9;0,5\n",
            "'pos_score' must be a number.*0,9",
        ),
    ],
)
def test_what_is_unclear_is_named(tmp_path, content, message):
    (tmp_path / "a.csv").write_bytes(content)
    with pytest.raises(F2LLMError, match=message):
        ways.built(tmp_path)
