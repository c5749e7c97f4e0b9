"""Measures Tenon beside its peers, and updates the page, and the JSON and the chart beside it."""

import argparse
import functools
import json
import os
import re
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from benchmarks import chart, results, steps, work
from benchmarks.compare import Measurement, output_of, processor, read_report, take_turns
from benchmarks.workloads import PROGRAMS, ROOT, WORKLOADS, Contender, Workload
from onnxruntime_test.stress import cases

PYTHON_TABLE = "Python overhead"
SECONDS_IN_A_PROCESS = 1.5


@functools.cache
def limits_on(threads: int) -> results.Limits:
    return json.loads(output_of([str(PROGRAMS / "machine_limits"), str(threads)]))


def describe_setting(threads: int) -> str:
    tenon = re.findall(r"Tenon VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[0]
    return (
        f"{processor()}, {threads} thread{'s' * (threads > 1)}, fp32. Tenon {tenon}, "
        f"ONNX Runtime {version('onnxruntime')}, OpenVINO {version('openvino')}."
    )


def write_case(workload: Workload, folder: Path) -> work.Work:
    """One run of the model as written gives the expected outputs and the shapes to count with."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Before ONNX Runtime is loaded.
    from onnxruntime_test.models.peer import Peer

    model, feed = workload.make()
    cases.write_model(folder, model)
    shape_outputs = work.expose_shapes(model)
    with tempfile.TemporaryDirectory() as probe:
        cases.write_model(Path(probe), model)
        outputs = Peer(Path(probe, "model.onnx")).run(feed)
    shapes = {name: outputs.pop(output).tolist() for name, output in shape_outputs.items()}
    cases.write_data_sets(folder, [feed], [outputs])
    return work.count(model, shapes)


def measure_row(workload: Workload, args: argparse.Namespace) -> results.Row:
    contenders = workload.contenders(args.threads)
    length = ["-r", str(args.runs)] if args.runs else ["-t", str(SECONDS_IN_A_PROCESS)]
    with tempfile.TemporaryDirectory() as folder:

        def measure(contender: Contender) -> Measurement:
            return read_report(output_of([*contender.command, *length, f"{folder}/model.onnx"]))

        counted = write_case(workload, Path(folder))
        for contender in contenders:
            if contender.check:
                output_of([*contender.check, folder])
        figures = take_turns(contenders, measure, args.rounds)
        costliest = steps.costliest_steps(Path(folder, "model.onnx"), contenders[0].threads)
    return results.Row(
        setting=describe_setting(args.threads),
        flops=counted.flops,
        weight_bytes=counted.weight_bytes,
        results=[
            results.Result(
                runtime=contender.name,
                limits=limits_on(contender.threads),
                milliseconds=[round(each.milliseconds, 3) for each in rounds],
                mebibytes=[round(each.mebibytes, 1) for each in rounds],
                first_milliseconds=[round(each.first_milliseconds) for each in rounds],
            )
            for contender, rounds in zip(contenders, figures, strict=True)
        ],
        steps=costliest,
    )


def updated(page: Path, record: results.Record) -> str:
    """The page's text, with the record's tables."""
    models = results.tables(record["rows"])
    if models:
        models += f"\n![Speed and memory, as in the table]({page.stem}.svg)"
    text = results.replace_section(page.read_text(), "models", models)
    text = results.replace_section(text, "steps", "\n".join(results.step_lines(record["rows"])))
    return results.replace_section(text, "python", record["python"])


def publish(page: Path, record: results.Record) -> None:
    page.with_suffix(".json").write_text(json.dumps(record, indent=1) + "\n")
    page.write_text(updated(page, record))
    if record["rows"]:
        chart.draw(record["rows"], page.with_suffix(".svg"))


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filter", nargs="?", default="", help="only rows with this in their name")
    parser.add_argument("--threads", type=positive, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--rounds", type=positive, default=5, help="processes for each contender")
    parser.add_argument("--runs", type=positive, help="timed runs in a process, instead of a time")
    parser.add_argument("--page", type=Path, default=ROOT / "docs/benchmarks.md")
    args = parser.parse_args()
    known = [*WORKLOADS, PYTHON_TABLE]
    names = [name for name in known if args.filter.casefold() in name.casefold()]
    if not names:
        parser.error(f"{args.filter!r} is in none of: {', '.join(known)}")
    try:
        record = results.load(args.page.with_suffix(".json"))
        updated(args.page, record)  # A page without its markers must not waste the measurement.
    except (OSError, ValueError) as error:
        parser.error(str(error))

    print(*results.header(results.COLUMNS), sep="\n", flush=True)
    for name in names:
        if name == PYTHON_TABLE:
            script = [sys.executable, "-m", "benchmarks.python_overhead"]
            table = output_of([*script, "--rounds", str(args.rounds)])
            record["python"] = f"{processor()}. {table}"
            print(f"\n{table}", end="")
        else:
            row = measure_row(WORKLOADS[name], args)
            record["rows"] = results.with_row(record["rows"], name, row, WORKLOADS)
            print(*results.row_lines(name, row), sep="\n", flush=True)
        publish(args.page, record)  # At once, so that a later failure loses nothing.


if __name__ == "__main__":
    main()
