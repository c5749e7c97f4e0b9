import sys

import pytest

from benchmarks import compare


def test_each_contender_starts_a_round_and_keeps_its_own_figures():
    order = []

    def measure(contender):
        order.append(contender)
        return len(order)

    assert compare.take_turns("abc", measure, rounds=3) == [[1, 6, 8], [2, 4, 9], [3, 5, 7]]
    assert "".join(order) == "abcbcacab"


def test_the_ratio_is_taken_round_by_round():
    # The ratio of the medians would be 3.
    assert compare.ratio_with_range([2, 30, 40], [1, 20, 10]) == "2.00 (1.50 to 4.00)"


def test_reads_the_median_the_peak_and_the_time_to_the_first_result():
    report = (
        "Session creation time cost: 0.5 s\nFirst inference time cost: 300 ms\n"
        "Peak working set size: 3145728 bytes\nMin Latency: 1e-05 s\nP50 Latency: 0.25 s\n"
    )
    assert compare.read_report(report) == (250, 3, 800)


def test_a_contender_that_fails_ends_the_run():
    with pytest.raises(SystemExit, match="failed"):
        compare.output_of([sys.executable, "-c", "raise SystemExit(1)"])
