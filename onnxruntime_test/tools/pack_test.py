import csv
import itertools
import json
import re

import pytest

HEADER = "id,lower,upper,size\n"
# Greedy by size needs 7 bytes, and 5 are enough.
CHAIN = HEADER + "a,0,2,3\nb,1,3,2\nc,2,4,2\nd,3,5,3\n"
# At most 4 bytes are alive at once, but no placement is under 5.
ABOVE_BOUND = HEADER + "a,0,1,2\nb,0,2,2\nc,1,3,1\nd,1,4,1\ne,2,4,1\nf,2,3,1\ng,3,5,2\nh,4,5,2\n"


@pytest.fixture
def output(tmp_path):
    return tmp_path / "out.csv"


@pytest.fixture
def pack(tenon, tmp_path):
    def run(text, *arguments, output="out.csv", status=0):
        (tmp_path / "in.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tenon("pack", "in.csv", "--output", output, *arguments, status=status)

    return run


def rows_of(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))


def test_writes_a_valid_solution_and_reports_it(pack, output):
    report = json.loads(pack(CHAIN, "--json").stdout)
    assert report.pop("seconds") >= 0
    assert report == {
        "version": 1,
        "buffers": 4,
        "lower_bound_bytes": 5,
        "arena_bytes": 5,
        "ratio": 1,
        "optimal": True,
    }
    header, *rows = rows_of(output)
    assert header == ["id", "lower", "upper", "size", "offset"]
    assert [",".join(row[:4]) for row in rows] == CHAIN.splitlines()[1:]
    cells = [
        cell
        for lower, upper, size, offset in (map(int, row[1:]) for row in rows)
        for cell in itertools.product(range(lower, upper), range(offset, offset + size))
    ]
    assert len(cells) == len(set(cells))
    assert max(byte for _, byte in cells) == 4


def test_no_time_means_the_greedy_placement(pack):
    text = pack(CHAIN, "--time-limit", 0).stdout
    for line in ("buffers +4", "lower bound +5 bytes", "arena +7 bytes", "ratio +1.4", "time .* s"):
        assert re.search(f"^  {line}$", text, re.MULTILINE)


def test_a_problem_may_be_empty(pack, output):
    assert json.loads(pack(HEADER, "--json").stdout)["ratio"] == 1
    assert output.read_text() == "id,lower,upper,size,offset\n"


@pytest.mark.parametrize(
    ("text", "arguments", "message"),
    [
        (CHAIN, ["--capacity", 4], "below the lower bound: 5 bytes"),
        (CHAIN, ["--capacity", 6, "--time-limit", 0], "the best needs 7 bytes. Raise --time-limit"),
        (ABOVE_BOUND, ["--capacity", 4], "the smallest possible arena is 5 bytes"),
        (
            ABOVE_BOUND + "".join(f"{i},0,5,4\n" for i in range(4001)),
            ["--capacity", 16008],
            "too large to search",
        ),
    ],
    ids=["bound", "time", "proof", "pairs"],
)
def test_a_miss_says_why_and_keeps_the_old_output(pack, output, text, arguments, message):
    output.write_text("old")
    assert message in pack(text, *arguments, status=1).stderr
    assert output.read_text() == "old"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CHAIN.replace("\n", "\r\n"),
        CHAIN.replace("\n", "\r").rstrip(),
        "sep=;\n" + CHAIN.replace(",", ";"),
        CHAIN.replace(",", "\t"),
        CHAIN.replace(",", " , ").replace("\n", " \n "),
        CHAIN.replace(HEADER, "ID,Lower,UPPER,Size\n"),
        re.sub(r"(\w+)", r'"\1"', CHAIN),
        CHAIN.replace("\n", ",,\n\n,,,\n"),
        '"Big" buffers; by id, size\n\n' + CHAIN,
        CHAIN.replace("3\n", "3.0\n").replace("2\n", "+2.00\n"),
        "Offset,size,note,upper,id,lower\n9,3,x,2,a,0\n,2,,3,b,1\n9,2,,4,c,2\n9,3,,5,d,3\n",
    ],
)
def test_reads_files_as_people_save_them(pack, output, text):
    pack(CHAIN)
    expected = output.read_bytes()
    pack(text)
    assert output.read_bytes() == expected


def test_ids_stay_text_and_survive_a_round_trip(pack, output, tmp_path):
    plain = ["a,b", 'say "hi"', "two\r\nlines", " padded ", "a;b\tc", "é", "'x", "12", "/l.0/Add"]
    marked = ["=1+1", "+x", "-x", "@x", "\t=x", "007", "1e5", "1-2", "TRUE"]
    with (tmp_path / "ids.csv").open("w", newline="", encoding="utf-8") as file:
        rows = [[name, 0, 1, 1] for name in [*plain, *marked, "''=1+1", "'"]]
        csv.writer(file, quoting=csv.QUOTE_ALL).writerows([HEADER.strip().split(","), *rows])
    pack((tmp_path / "ids.csv").read_bytes())
    expected = [*plain, *("'" + name for name in marked), "''=1+1", "'"]
    assert [row[0] for row in rows_of(output)[1:]] == expected
    first = output.read_bytes()
    pack(first)
    assert output.read_bytes() == first


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "line 1: found no header"),
        ("a,0,2,3\n", "line 1: found no header"),
        (CHAIN.encode("utf-16"), "is not plain text. Save it in UTF-8"),
        ("title\nid,lower,end,size\n", 'line 2: the header has no column "upper"'),
        ("id,lower,upper,size,Size\n", 'line 1: the header has more than one column "size"'),
        (HEADER + "a,0,2\n", 'line 2: has no value for "size"'),
        (HEADER + "a,0,2,1,024\n", "line 2: has 5 fields, but the header has 4"),
        (HEADER + 'a,0,2,"1,000"\n', 'line 2: size "1,000" is not a plain whole number'),
        (HEADER + "a,0,2,1.05E+06\n", 'line 2: size "1.05E+06" is not a plain whole number'),
        (HEADER + '"a\nb",0,2,1\nc,-1,2,1\n', 'line 4: lower "-1" is negative'),
        (HEADER + f"a,0,{2**63},1\n", f'line 2: upper "{2**63}" is too large'),
        (HEADER + f"a,0,1,{2**60}\nb,1,2,1\n", "line 3: the sizes add up to more than 2^60"),
        (HEADER + "a,3,2,1\n", "line 2: upper 2 is less than lower 3"),
        (CHAIN + "\nb,0,1,1\n", 'line 7: id "b" is already on line 3'),
        (CHAIN + "Total,6,14,10\n", 'line 6: "Total" looks like a row of totals'),
        (HEADER + '"a,0,2,1\nb,0,2,1\n', "line 2: a quote is never closed"),
        (HEADER + '"a"b,0,2,1\n', 'line 2: text follows the quoted field "a"'),
    ],
)
def test_bad_input_names_the_line_and_the_cause(pack, output, text, message):
    assert f"in.csv: {message}" in pack(text, status=1).stderr
    assert not output.exists()


def test_too_many_rows(pack):
    text = HEADER + "".join(f"{i},0,1,1\n" for i in range(100_001))
    assert "line 100002: a problem may have at most 100000 buffers" in pack(text, status=1).stderr


def test_bad_paths(tenon, pack):
    assert (
        "absent: cannot be read: No such"
        in tenon("pack", "absent", "--output", "o", status=1).stderr
    )
    assert (
        ".: cannot be read: Is a directory" in tenon("pack", ".", "--output", "o", status=1).stderr
    )
    assert "is a folder" in pack(CHAIN, output=".", status=1).stderr
    assert "its folder does not exist" in pack(CHAIN, output="absent/o", status=1).stderr


def test_other_columns_are_named_and_never_lost(pack):
    text = "id,lower,upper,size,alignment\na,0,1,1,64\n"
    assert "ignoring the columns: alignment" in pack(text).stderr
    assert 'would lose its column "alignment"' in pack(text, output="in.csv", status=1).stderr


def test_writes_through_a_link_and_leaves_nothing_else(pack, output, tmp_path):
    output.write_text("old")
    (tmp_path / "link").symlink_to(output)
    pack(CHAIN, output="link")
    assert len(rows_of(output)) == 5
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "link", "out.csv"]
