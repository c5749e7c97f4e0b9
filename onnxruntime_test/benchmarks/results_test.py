import json

import pytest

from benchmarks import results, workloads


def row(setting="Here.", peak=100e9):
    limits = {
        "threads": 2,
        "instructions": "AVX2",
        "flops_per_second": peak,
        "bytes_per_second": 20e9,
    }
    figures = {"Tenon": ([20, 10, 40], [50, 50, 51]), "Peer": ([40, 30, 40], [200, 199, 201])}
    return {
        "setting": setting,
        "flops": 10**9,
        "weight_bytes": 4 * 10**7,
        "results": [
            {
                "runtime": name,
                "limits": limits,
                "milliseconds": times,
                "mebibytes": peaks,
                "first_milliseconds": [10 * peaks[0]] * 3,
            }
            for name, (times, peaks) in figures.items()
        ],
        "steps": [
            {"name": "Conv", "share": 0.5, "flops_per_second": 80e9, "bytes_per_second": 1e9}
        ],
    }


def test_a_row_gives_ratios_and_shares():
    assert results.row_lines("Net", row()) == [
        "| Net, 1.0 GFLOP | Tenon | 20.0 |  | 50 |  | 50% | 10% | 500 |  |",
        "|  | Peer | 40.0 | 2.00 (1.00 to 3.00) | 200 | 0.25 | 25% | 5% "
        "| 2000 | 4.00 (4.00 to 4.00) |",
    ]
    assert results.step_lines({"Net": row()})[2:] == ["| Net | Conv | 50% | 80% | 5% |"]


def test_a_step_whose_operations_are_not_counted_has_no_share_of_the_peak():
    uncounted = row()
    uncounted["steps"][0]["flops_per_second"] = 0
    assert results.step_lines({"Net": uncounted})[2:] == ["| Net | Conv | 50% |  | 5% |"]


def test_a_new_row_keeps_the_others_in_order_and_drops_the_retired():
    rows = {"c": row("old"), "retired": row("old"), "b": row("old")}
    merged = results.with_row(rows, "b", row("new"), ["a", "b", "c"])
    assert list(merged.items()) == [("b", row("new")), ("c", row("old"))]


def test_rows_stay_under_their_own_setting_and_limits():
    text = results.tables({"A": row(), "B": row("There.", 300e9), "C": row(peak=90e9)})
    here, there = text.split("There.")
    assert all(part in here for part in ("Here.", "| A,", "| C,", "| 2 | AVX2 | 90 to 100 | 20 |"))
    assert all(part in there for part in ("| B,", "| 2 | AVX2 | 300 | 20 |"))


def test_a_section_is_replaced_literally_and_alone():
    other = "<!-- begin b -->\nkept\n<!-- end b -->\n"
    page = f"Title\n<!-- begin a -->\nold\nlines\n<!-- end a -->\n{other}"
    once = results.replace_section(page, "a", r"new \1")
    assert once == f"Title\n<!-- begin a -->\n\nnew \\1\n\n<!-- end a -->\n{other}"
    assert results.replace_section(once, "a", r"new \1") == once


@pytest.mark.parametrize(
    "page", ["", "<!-- end a --><!-- begin a -->", "<!-- begin a --><!-- end a -->" * 2]
)
def test_wrong_markers_are_refused(page):
    with pytest.raises(ValueError, match="begin a"):
        results.replace_section(page, "a", "text")


@pytest.mark.parametrize("section", ["models", "steps", "tokens", "python"])
def test_the_real_page_has_its_markers(section):
    page = (workloads.ROOT / "docs/benchmarks.md").read_text()
    assert "a new table" in results.replace_section(page, section, "a new table")


def test_a_record_starts_empty_and_is_read_back(tmp_path):
    path = tmp_path / "record.json"
    record = results.load(path)
    assert record["rows"] == {}
    record["rows"]["A"] = row()
    path.write_text(json.dumps(record))
    assert results.load(path) == record


@pytest.mark.parametrize(("text", "cause"), [('{"version": 0}', "version"), ("{", "not JSON")])
def test_a_record_that_cannot_be_read_is_refused(tmp_path, text, cause):
    (tmp_path / "record.json").write_text(text)
    with pytest.raises(ValueError, match=cause):
        results.load(tmp_path / "record.json")
