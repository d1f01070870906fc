import gzip
from contextlib import closing
from pathlib import Path

import numpy as np
import openpyxl
import pytest

import tsdb
from tsdb.files.parsing import records

CLEAN = "name,label,t1,t2,t3\nann,1,0.5,-1.25,2\nbo,2,3,4.5,6\n"
ROWS = [("ann", 1, [0.5, -1.25, 2]), ("bo", 2, [3, 4.5, 6])]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ", ").replace("-", "−"),
        CLEAN.replace("\n", ",\n") + "  \n,,,,,\n",
        "My readings\nExported,2024\n\n" + CLEAN.replace("name,label", "Name,LABEL"),
        'name,label,a,b,c\n"ann",1,"0,5","-1,25",2\nbo,2,3,"4,5",6\n',
        "t1,t2,t3,name,label\n0.5,-1.25,2,ann,1\n3,4.5,6,bo,2",
        "name,label,0,1,2\nann,1,0.5,-1.25,2\nbo,2,3,4.5,6\n",
        'name,label,series\nann,1,"[0.5, -1.25, 2]"\nbo,2,"[3,4.5,6]"\n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(run, text):
    run.load(text)
    assert run.rows("SELECT name, label, series FROM c") == ROWS


def test_other_containers_read_the_same(run):
    book = openpyxl.Workbook()
    for row in [["Title"], [], ["name", "label", "t1", "t2", "t3"], *([n, k, *s] for n, k, s in ROWS)]:
        book.active.append(row)
    book.save("book.xlsx")
    run("load x.db c book.xlsx")
    run.load(gzip.compress(CLEAN.encode()), name="data.csv.gz")
    run.load(CLEAN.encode("utf-16"), "--encoding utf-16", name="it's [a].csv")
    assert run.rows("SELECT name, label, series FROM c") == ROWS * 3


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("Toy_TRAIN.tsv", "1\t5\t6\tNaN\n2\t7\t8\t9\n"),
        ("Toy_TEST", "1,5,6\n2,7,8,9\n"),
        ("Toy_TRAIN.txt", "   1.0000000e+00   5.0  6.0\n   2.0000000e+00   7.0  8.0  9.0\n"),
        ("toy.tsv", "1\t5.0\t6.0\t\n2\t7.0\t8.0\t9.0\n"),
    ],
)
def test_the_archive_puts_the_label_first(run, name, text):
    assert "2 series of 2 to 3 points" in run.load(text, name=name)
    assert run.rows("SELECT typeof(label), label, series FROM c") == [
        ("integer", 1, [5, 6]),
        ("integer", 2, [7, 8, 9]),
    ]


@pytest.mark.parametrize(
    ("text", "series"),
    [
        ("1,2,3\n" + "1,2,3,4,5\n" * 3, [[1, 2, 3]] + [[1, 2, 3, 4, 5]] * 3),
        ("1,5;2,5\n3,5;4,5\n", [[1.5, 2.5], [3.5, 4.5]]),
        ('a,b,c\n"1,234.5",2,"-1,000,000"\n', [[1234.5, 2, -1e6]]),
        ("a;b;c\n1.234,5;2\u00a0000;3'000,25\n", [[1234.5, 2000, 3000.25]]),
        ("0,1,2\n0.5,1.5,2.5\n", [[0.5, 1.5, 2.5]]),
        (",0,1,2\n0,4,6,5\n", [[4, 6, 5]]),
        ("patient,v0,v1,v2\n7,4,6,5\n", [[4, 6, 5]]),
        ("store_id,jan,feb,mar,Total\n7,4,6,5,15\n", [[4, 6, 5]]),
        ("jan,feb,mar,Average\n4,6,5,5\n", [[4, 6, 5]]),
        ("a,b,c,__index_level_0__\n4,6,5,9\n", [[4, 6, 5]]),
        ("id,t0,t0,t1,t2\n1,9,4,6,5\n", [[4, 6, 5]]),
        ("t-1,t0,t1\n4,6,5\n", [[4, 6, 5]]),
        ("1am,2am,1pm,2pm\n4,6,5,7\n", [[4, 6, 5, 7]]),
        ("V1,V2,V3,V4\nH1,4,6,5\n", [[4, 6, 5]]),
        ("date,00:00,08:00,16:00\n2024-01-01,4,6,5\n", [[4, 6, 5]]),
        ("x0,x1,x2,y0,y1,y2\n1,2,3,4,5,6\n", [[[1, 4], [2, 5], [3, 6]]]),
    ],
)
def test_which_cells_are_values(run, text, series):
    run.load(text)
    assert [row[0] for row in run.rows("SELECT series FROM c")] == series


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN + "\ncy,1,2,high,3\n", "data.csv, line 5: 'high' is not a finite number"),
        (CLEAN + "cy,1,2,inf,3\n", "line 4: 'inf' is not"),
        (CLEAN + "cy,1,2,,3\n", "line 4: the value at position 1 is missing; pass --fill"),
        (CLEAN + "cy,1,2,3,4,5\n", "line 4: the table has 5 fields, but this has 6"),
        (CLEAN + 'cy,1,2,"1,234",4\n', "line 4: '1,234' could have decimals or thousands"),
        (CLEAN + 'cy,1,2,"1.234,5",4\n', "line 4: '1.234,5' does not have the decimal mark of the other"),
        (CLEAN + 'cy,1,2,"12,34.5",4\n', "line 4: '12,34.5' is not a finite number"),
        (CLEAN + 'cy,1,2,"3\n4",4\n', "line 4: '3\\n4' is not"),
        (CLEAN + '"cy,1,2,3,4\n', "line 4: its quotes"),
        (CLEAN + "Total,3,3.5,3.25,8\n", "line 4: 'Total' looks like a summary"),
        (CLEAN.encode() + b"Zo\xeb,1,2,3,4\n", "line 4: the text is not UTF-8"),
        ("1.5,2,3\n" * 5 + "1.5,2", "line 6: it is cut short"),
        ("a,b,c\n1,2,(3.5)\n", "line 2: '(3.5)' is not"),
        ("a;b\n1.234;2.345\n", "decimals or thousands"),
        ("1,.5,.6,.7\n2,.5,.6,.7\n" * 2, "--label '1' or --no-label"),
        ("date,low,high\n2024-01-01,1,2\n", "pass --time 'date' --value 'low'"),
        ("time,s1,s2,s3\n2024-01-01 00:00,1,2,3\n", "pass --time 'time' --value 's1'"),
        ("day,0,1,2\nMon,5,3,6\n", "line 1: this could be a header or a series"),
        ("land,1990,2000,2005\nPeru,1.5,2.5,3.5\n", "line 1: this could be a header"),
        ("sample,400.5,401,401.5\nA,.3,.1,.2\n", "line 1: this could be a header"),
        ("9,8.1,7,6.2,5,4.3,3,1\n1,5,2,6,3,7,4,8\n", "line 1: this could be a header"),
        ("0,1,2\n.5,.1,.2\n" * 2, "line 3: it repeats the header"),
        ("2024-01-01 00:00,1.5,3\n", "pass --time '1' --value '2'"),
        (".5,.6,.7,1\n.5,.8,.7,2\n" * 2, "--label '4' or --no-label"),
        ("a;b\n" + "998;999\n" * 300 + "1.000;1.001\n", "line 302: '1.000' could have decimals or thousands"),
        ("label,1990,2000\n", "found no rows"),
        ("a,a,t0,t1\nx,y,1,2\n", "line 1: 2 columns are called 'a'"),
        ("1.5\n2.5\n", "--value '1'"),
        ("", "the file is empty"),
    ],
)
def test_what_cannot_be_read_is_named_and_nothing_is_stored(run, content, message):
    assert message in run.refuses(content)


@pytest.mark.parametrize(("mark", "series"), [(".", [1.234, 2345]), (",", [1234, 2.345])])
def test_the_decimal_flag_settles_what_is_ambiguous(run, mark, series):
    run.load("a;b\n1.234;2,345\n", f"--decimal {mark}")
    assert run.rows("SELECT series FROM c") == [(series,)]


def test_a_point_groups_thousands_even_with_no_comma_in_sight(run):
    run.load("a;b\n1.234;999\n", "--decimal ,")
    assert run.rows("SELECT series FROM c") == [([1234, 999],)]


def test_times_that_the_collection_lacks_or_needs_are_named(run):
    run.load("a,b\n1,2\n")
    assert "d is timed; pass --time" in run.fails("load x.db d data.csv --timed")
    assert "stored no times" in run.load("t,v\n0,1\n", "--time t --value v")


def test_the_header_flags_settle_a_first_row_of_years(run):
    run.load("label,1990,2000\nPeru,5,6\n")
    run.load("land,1990,2000\nPeru,5,6\n", "--header --label land")
    run.load("land,1990,2000\nPeru,5,6\n", "--no-header")
    assert run.rows("SELECT series FROM c") == [([5, 6],), ([5, 6],), ([1990, 2000],), ([5, 6],)]


def test_columns_without_numbers_in_their_names_are_reported(run):
    assert "the columns 'shop' to 'noon'" in run.load("shop,dawn,noon\n7,1,2\n")


def test_flags_get_past_bad_lines_and_say_what_they_did(run):
    out = run.load("a,b,c\n1,,5\n1,x,3\n7,8,9\n", "--fill --skip-bad-lines")
    assert run.rows("SELECT series FROM c") == [([1, 3, 5],), ([7, 8, 9],)]
    for note in "skipped line 3: 'x'", "filled 1 value ", "skipped 1 bad line":
        assert note in out


def test_a_row_of_the_wrong_length_is_named(run):
    assert "line 4: it has 2 points, but the length is 3" in run.refuses(CLEAN + "cy,1,2,3,\n", "--length 3")


def test_a_value_too_large_for_the_type_is_named(run):
    assert "line 4: 1e+39 is past the limit" in run.refuses(CLEAN + "cy,1,2,3,1e39\n", "--dtype float32")


def test_a_row_larger_than_a_batch_is_whole(run, monkeypatch):
    monkeypatch.setattr(records, "CHUNK_CHARACTERS", 1)
    monkeypatch.setattr(records, "_BATCH_BYTES", 32)
    run.load("5,1\n" + "2," * 20 + "3\n4,6\n")
    assert run.rows("SELECT series FROM c") == [([5, 1],), ([2] * 20 + [3],), ([4, 6],)]


def test_codes_stay_text_and_ids_become_ids(run):
    out = run.load("id,zip,version,city,t0,t1\n7,007,1.1,Oslo,1,2\n9,123,1.10,OSLO,3,4\n")
    assert run.rows("SELECT id, zip, version FROM c") == [(7, "007", "1.1"), (9, "123", "1.10")]
    assert "both 'Oslo' and 'OSLO'" in out


def test_many_batches_keep_their_order_and_every_bit(run, rng, monkeypatch):
    monkeypatch.setattr(records, "CHUNK_CHARACTERS", 2000)
    monkeypatch.setattr(records, "_BATCH_BYTES", 4000)
    values = rng.normal(size=(200, 8)) * 10.0 ** rng.integers(-20, 20, (200, 1))
    np.savetxt("data.csv", values, delimiter=",")
    run("load x.db c data.csv")
    assert [row[0] for row in run.rows("SELECT series FROM c ORDER BY id")] == values.tolist()


@pytest.mark.parametrize(
    "odd", ["", "\n", " \n", "," * 64 + "\n", "\r", "0,1,2\n", "0" + ",1 000" * 64 + "\n"]
)
def test_rows_keep_their_labels_past_an_irregular_line(run, rng, odd):
    values = rng.integers(0, 99, (4500, 64))
    lines = [",".join(map(str, [n, *row])) + "\n" for n, row in enumerate(values.tolist(), 1)]
    run.load("".join([*lines[:4400], odd, *lines[4400:]]), "--label 1")
    with closing(tsdb.connect("x.db")) as con:
        labels, series = zip(*con.execute("SELECT label, series FROM c WHERE label > 0 ORDER BY id"))
    assert labels == tuple(range(1, 4501)) and np.array_equal(series, values)


def test_a_later_file_that_fails_undoes_the_earlier_ones(run):
    run.load(CLEAN)
    Path("other.csv").write_text(CLEAN.replace("name", "owner"))
    assert "other.csv: c has no column 'owner'" in run.fails("load x.db c data.csv other.csv")
    assert "already exists with normalize=none" in run.fails("load x.db c data.csv --normalize zscore")
    assert run.rows("SELECT count(*) FROM c") == [(2,)]


def test_a_skipped_header_does_not_shift_the_rows_after_it(run):
    header = "label," + ",".join(map(str, range(64))) + "\n"
    run.load(
        header + "a" + ",.5" * 64 + "\n" + header + ("b" + ",.25" * 64 + "\n") * 20_000, "--skip-bad-lines"
    )
    assert run.rows("SELECT series FROM c WHERE id = 2") == [([0.25] * 64,)]
