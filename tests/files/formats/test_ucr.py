import pytest

TS = "# A toy\n@problemName Toy\n@classLabel true up down\n@data\n1,2,3:4,5,6:up\n\n7,8,?:9,0,NaN:down\n"
ARFF = """% A toy
@RELATION toy
@attribute 'the axes' relational
 @attribute a numeric
 @attribute b numeric
 @attribute c numeric
@end 'the axes'
@attribute move {up,down}
@DATA
'1,2,3\\n4,5,6',up
"7,8,?\\n9,0,?", 'down'
"""


@pytest.mark.parametrize(("name", "text"), [("toy.ts", TS), ("toy.ARFF", ARFF)])
def test_channels_labels_and_padding(run, name, text):
    run.load(text, name=name)
    assert run.rows("SELECT label, series FROM c") == [
        ("up", [[1, 4], [2, 5], [3, 6]]),
        ("down", [[7, 9], [8, 0]]),
    ]


def test_a_flat_arff_file_has_a_label_only_if_it_declares_one(run):
    run.load("@attribute a numeric\n@attribute b numeric\n@data\n1,2\n", name="toy.arff")
    assert run.rows("SELECT * FROM c") == [(1, [1, 2])]


def test_timestamps_make_a_timed_row(run):
    pairs = "(2007-01-01 00:00:00,1),(2007-01-01 00:01:00,2),(2007-01-01 00:03:00,4)"
    run.load(f"@timeStamps True\n@targetLabel true\n@data\n{pairs}:0.5\n", name="toy.ts")
    assert run.rows("SELECT label, first_time, step, series FROM c") == [
        (0.5, "2007-01-01 00:00:00", 60, [1, 2, 3, 4])
    ]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("toy.ts", TS + "1,2:3,4", "line 8: it has no label"),
        ("toy.ts", TS + "1,2:up", "line 8: it has 1 channels"),
        ("toy.ts", TS + "1,2:3:up", "line 8: the value at position 1 is missing"),
        ("toy.ts", "1,2,3\n", "no @data line"),
        ("toy.arff", ARFF + "'1,2,3\\n4,5',up", "line 12: it has 2 values, but the header lists 3"),
    ],
)
def test_damage_is_named(run, name, text, message):
    assert message in run.refuses(text, name=name)
