import pytest

from scripts.check_includes import violations

LAYERED = {
    "include/tenon/error.h": "#include <string>",
    "include/tenon/session.h": '#include <string_view>\n#include "tenon/error.h"',
    "core/common/status.h": '#include <absl/status/status.h>\n#include "tenon/error.h"',
    "core/planner/solver.h": '#include "core/common/status.h"',
    "core/graph/proto.h": "#include <onnx/onnx_pb.h>",
    "core/graph/reader.h": '#include "core/graph/proto.h"',
    "core/graph/graph.h": '#include "core/common/status.h"',
    "core/providers/cpu/add.h": '#include "core/graph/graph.h"',
    "tools/compare.h": "#include <tenon/session.h>",
    "onnxruntime_test/graph/reader_test.cc": '#include "core/graph/reader.h"',
}


def check(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return list(violations(root))


def test_layered_tree_passes(tmp_path):
    assert check(tmp_path, LAYERED) == []


@pytest.mark.parametrize(
    ("source", "text", "cause"),
    [
        ("core/common/a.cc", '#include "core/graph/graph.h"', "is not below core/common"),
        ("core/common/a.cc", '#include "../graph/graph.h"', "is not below core/common"),
        ("core/graph/a.cc", '#include "core/planner/solver.h"', "is not below core/graph"),
        ("core/providers/cuda/a.cu", " # include <core/providers/cpu/add.h>", "is not below"),
        ("core/ops/a.cc", "#include <google/protobuf/arena.h>", "only core/graph may see"),
        ("tools/a.cc", '#include "core/graph/reader.h"', "only core/graph may see"),
        ("include/tenon/a.h", "#include <absl/status/status.h>", "only the standard library"),
        ("include/tenon/a.h", "#include <unistd.h>", "only the standard library"),
        ("include/tenon/a.h", '#include "core/common/status.h"', "only the standard library"),
        ("core/misc/a.cc", "", "has no level"),
    ],
)
def test_planted_violation_is_found(tmp_path, source, text, cause):
    [message] = check(tmp_path, {**LAYERED, source: text})
    assert message.startswith(source)
    assert cause in message
