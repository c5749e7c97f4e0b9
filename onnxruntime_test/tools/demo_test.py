import re

import numpy as np
from onnx import helper

from onnxruntime_test.stress import cases


def test_ranks_by_cosine_without_the_padding(demo, tmp_path):
    vectors = np.array([[1, 0], [0, 1], [-1, 0], [50, 50]], np.float32)
    feed = {
        "input_ids": np.array([[0, 3], [2, 3], [0, 1], [1, 3]], np.int64),
        "attention_mask": np.array([[1, 0], [1, 0], [1, 1], [1, 0]], np.int64),
    }
    model = cases.make_model(
        [helper.make_node("Gather", ["vectors", "input_ids"], ["last_hidden_state"])],
        [cases.declare(name, ["batch", "length"], np.int64) for name in feed],
        [cases.declare("last_hidden_state", ["batch", "length", 2])],
        {"vectors": vectors},
    )
    cases.write_model(tmp_path, model)
    cases.write_tensors(tmp_path / "test_data_set_0", "input", feed)
    (tmp_path / "sentences.txt").write_text("east\nwest\nnorth-east\nnorth\n")

    ranking = re.findall(r"^ +(\S+\.\d{3})  (\S+)$", demo(".").stdout, re.MULTILINE)
    assert ranking == [("0.707", "north-east"), ("0.000", "north"), ("-1.000", "west")]


def test_other_models_get_memory_and_latency_only(demo, make_case):
    report = demo(make_case()).stdout
    assert report.startswith("Memory, MiB   planned  measured")
    assert "Latency: " in report
