"""Runs ONNX's conformance cases, and rewrites the tables of docs/operators.md."""

import json
import re
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

import onnx
from onnx import defs, helper

from benchmarks import results
from benchmarks.compare import format_row

ROOT = Path(__file__).parents[2]
BIN = ROOT / "build/release/bin"
PAGE = ROOT / "docs/operators.md"
DATA = Path(onnx.__file__).parent / "backend/test/data"
SUITES = ["node", "pytorch-converted", "pytorch-operator", "simple"]
WRONG = {"The expected output is one draw of NumPy's generator": r"bernoulli"}
REFUSED = {
    "Training": r"training|adagrad|adam|momentum|gradient",
    "Images other than JPEG, PNG and WebP": r"image_decoder_decode_(bmp|jpeg2k|pnm|tiff)",
}


def output_of(program: str, *arguments: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run([BIN / program, *map(str, arguments)], capture_output=True, text=True)


def listed(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in sorted(names))


def case_lines() -> Iterator[str]:
    yield from results.header(["Suite", "Cases", "Passed"])
    missed: dict[str, list[str]] = {}
    for suite in SUITES:
        run = output_of("onnx_test_runner", DATA / suite)
        count = len(list((DATA / suite).glob("*/model.onnx")))
        passed = int(re.findall(r"Succeeded: (\d+)", run.stdout)[0])
        yield format_row([f"`{suite}`", f"{count:,}", f"{passed:,}"])
        wrong = re.findall(r"(\w+) of ", run.stdout.partition("Failed Test Cases:")[2])
        names = set(re.findall(r"error: .*/test_(\w+)/(?:model.onnx|test_data_set)", run.stderr))
        assert passed + len(names) == count, run.stderr
        for name in names:
            reasons = WRONG if name in wrong else REFUSED
            found = (reason for reason, pattern in reasons.items() if re.search(pattern, name))
            missed.setdefault(next(found, "Unexplained"), []).append(name)
    yield ""
    yield from results.header(["Why the others do not", "Count", "Cases"])
    for reason, cases in sorted(missed.items()):
        yield format_row([reason, str(len(cases)), listed(cases)])


def operator_lines() -> Iterator[str]:
    schemas = [each for each in defs.get_all_schemas() if each.name != "Constant"]
    versions = {
        domain: max(each.since_version for each in schemas if each.domain == domain)
        for domain in {each.domain for each in schemas}
    }
    nodes = [helper.make_node(each.name, [], [], domain=each.domain) for each in schemas]
    imports = [helper.make_opsetid(*each) for each in versions.items()]
    graph = helper.make_graph(nodes, "all", [], [helper.make_empty_tensor_value_info("y")])
    model = helper.make_model(graph, opset_imports=imports)
    with tempfile.NamedTemporaryFile(suffix=".onnx") as file:
        onnx.save(model, file.name)
        operators = json.loads(output_of("tenon", "inspect", "--json", file.name).stdout)[
            "operators"
        ]
    yield from results.header(["", "Count", "Operators"])
    for title, supported in [("Supported", True), ("Refused", False)]:
        names = [each["name"] for each in operators if each["supported"] == supported]
        names += ["Constant"] if supported else []
        yield format_row([title, str(len(names)), listed(names)])


def true_page() -> str:
    page = results.replace_section(PAGE.read_text(), "cases", "\n".join(case_lines()))
    return results.replace_section(page, "operators", "\n".join(operator_lines()))


if __name__ == "__main__":
    PAGE.write_text(true_page())
