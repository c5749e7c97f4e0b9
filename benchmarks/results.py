"""The recorded figures: their JSON, and the tables that are made from it."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from statistics import median
from typing import TypedDict

from benchmarks.compare import format_row, ratio_with_range

VERSION = 2
COLUMNS = ["Workload", "Runtime", "ms", "Speed ratio (range)", "Peak MiB", "Memory ratio"]
COLUMNS += ["Share of FMA peak", "Share of bandwidth", "First result, ms", "Its ratio"]


class Limits(TypedDict):
    threads: int
    instructions: str
    flops_per_second: float
    bytes_per_second: float


class Result(TypedDict):
    runtime: str
    limits: Limits  # On as many threads as the runtime had.
    milliseconds: list[float]  # One for each round.
    mebibytes: list[float]
    first_milliseconds: list[float]


class Step(TypedDict):
    name: str
    share: float  # Of a request's time.
    flops_per_second: float
    bytes_per_second: float


class Row(TypedDict):
    setting: str  # The processor, the threads and the versions.
    flops: int
    weight_bytes: int
    results: list[Result]
    steps: list[Step]  # The first runtime's costliest.


class Record(TypedDict):
    version: int
    rows: dict[str, Row]
    python: str  # In Markdown.


def load(path: Path) -> Record:
    if not path.exists():
        return Record(version=VERSION, rows={}, python="")
    try:
        record: Record = json.loads(path.read_text())
    except json.JSONDecodeError as error:
        raise ValueError(f"{path} is not JSON: {error}") from None
    if record.get("version") != VERSION:
        raise ValueError(f"{path} is not of version {VERSION}; remove it to start afresh")
    return record


def with_row(rows: dict[str, Row], name: str, row: Row, names: Iterable[str]) -> dict[str, Row]:
    """Adds or replaces one row. `names` lists the workloads that still exist, in order."""
    known = rows | {name: row}
    return {each: known[each] for each in names if each in known}


def shares(row: Row, result: Result) -> tuple[float, float]:
    """Of the machine's FMA peak, and of its read bandwidth."""
    seconds, limits = median(result["milliseconds"]) / 1e3, result["limits"]
    return (
        row["flops"] / seconds / limits["flops_per_second"],
        row["weight_bytes"] / seconds / limits["bytes_per_second"],
    )


def row_lines(name: str, row: Row) -> list[str]:
    """A line for each runtime. The ratios on a line compare the first runtime with that one."""
    first = row["results"][0]
    lines = []
    for result in row["results"]:
        times, peak = result["milliseconds"], median(result["mebibytes"])
        starts = result["first_milliseconds"]
        if result is first:
            start = ""
            title, speed, memory = f"{name}, {row['flops'] / 1e9:.1f} GFLOP", "", ""
        else:
            title, speed = "", ratio_with_range(times, first["milliseconds"])
            start = ratio_with_range(starts, first["first_milliseconds"])
            memory = f"{median(first['mebibytes']) / peak:.2f}"
        cells = [title, result["runtime"], f"{median(times):.1f}", speed, f"{peak:.0f}", memory]
        cells += (f"{share:.0%}" for share in shares(row, result))
        lines.append(format_row([*cells, f"{median(starts):.0f}", start]))
    return lines


def step_lines(rows: dict[str, Row]) -> list[str]:
    columns = ["Workload", "Steps", "Share of the time", "Of FMA peak", "Of bandwidth"]
    lines = header(columns)
    for name, row in rows.items():
        limits = row["results"][0]["limits"]
        for step in row["steps"]:
            compute = step["flops_per_second"] / limits["flops_per_second"]
            bandwidth = step["bytes_per_second"] / limits["bytes_per_second"]
            figures = [f"{step['share']:.0%}", f"{compute:.0%}" * (compute > 0), f"{bandwidth:.0%}"]
            lines.append(format_row([name * (step is row["steps"][0]), step["name"], *figures]))
    return lines


def billions(values: list[float]) -> str:
    """One figure, or the range where rows come from several runs."""
    low, high = (f"{value / 1e9:.0f}" for value in (min(values), max(values)))
    return low if low == high else f"{low} to {high}"


def limit_lines(rows: Iterable[Row]) -> list[str]:
    groups: dict[tuple[int, str], list[Limits]] = {}
    for limits in (result["limits"] for row in rows for result in row["results"]):
        groups.setdefault((limits["threads"], limits["instructions"]), []).append(limits)
    lines = header(["Threads", "Instructions", "fp32 FMA peak, GFLOP/s", "Read bandwidth, GB/s"])
    for (threads, instructions), group in sorted(groups.items()):
        peak = billions([limits["flops_per_second"] for limits in group])
        bandwidth = billions([limits["bytes_per_second"] for limits in group])
        name = instructions.replace("AVX3", "AVX-512")  # The first is Highway's name for it.
        lines.append(format_row([str(threads), name, peak, bandwidth]))
    return lines


def header(columns: list[str]) -> list[str]:
    return [format_row(columns), format_row(["---"] * len(columns))]


def tables(rows: dict[str, Row]) -> str:
    """Rows from another processor or other versions stay under a caption of their own."""
    lines = []
    for setting in dict.fromkeys(row["setting"] for row in rows.values()):
        group = {name: row for name, row in rows.items() if row["setting"] == setting}
        lines += [setting, "", *header(COLUMNS)]
        lines += (line for name, row in group.items() for line in row_lines(name, row))
        lines += ["", *limit_lines(group.values()), ""]
    return "\n".join(lines)


def replace_section(page: str, section: str, text: str) -> str:
    """Replaces what stands between <!-- begin SECTION --> and <!-- end SECTION -->."""
    begin, end = (f"<!-- {edge} {section} -->" for edge in ("begin", "end"))
    body = f"{begin}\n\n{text.strip()}\n\n{end}"
    page, found = re.subn(f"{begin}.*?{end}", lambda _: body, page, flags=re.DOTALL)
    if found != 1:
        raise ValueError(f"the page must have {begin} and then {end}, once")
    return page


def print_and_publish(page: Path, section: str, lines: Iterable[str]) -> None:
    """Shows each line as it is measured, and then puts all of them in a section of the page."""
    replace_section(page.read_text(), section, "")  # A wrong page must not waste the measurement.
    measured = []
    for line in lines:
        print(line, flush=True)
        measured.append(line)
    page.write_text(replace_section(page.read_text(), section, "\n".join(measured)))
