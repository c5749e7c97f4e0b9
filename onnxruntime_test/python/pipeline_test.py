"""Folders whose decoder has several stages."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest

import tenon
from onnxruntime_test.python import folders, graphs
from onnxruntime_test.python.folders import EMBEDDED, NORMED, prompt

WHOLE = folders.llama()
PARTS = folders.split(WHOLE)
REFERENCE = folders.Reference(WHOLE)
GREEDY = REFERENCE.greedy(prompt(9), 30)
HEAD = {"head": {"is_lm_head": True}}
PROMPT_ONLY = {"run_on_token_gen": False}
TOKEN_ONLY = {"run_on_prompt": False}


def parse(text):
    return onnx.load_from_string(graphs.model(text))


def without_pasts(model):
    result = onnx.ModelProto()
    result.CopyFrom(model)
    del result.graph.input[2:]
    for node in result.graph.node:
        node.input[:] = ["" if name.startswith("past_") else name for name in node.input]
    return result


LAYOUTS = {
    "in four": (PARTS, HEAD),
    "a stage for each phase": ({"a": WHOLE, "b": WHOLE}, {"a": PROMPT_ONLY, "b": TOKEN_ONLY}),
    "a prompt's stage without pasts": (
        {"a": without_pasts(WHOLE), "b": WHOLE},
        {"a": PROMPT_ONLY, "b": TOKEN_ONLY},
    ),
    "whole for prompts and split for tokens": (
        {"all": WHOLE, **PARTS},
        {"all": PROMPT_ONLY, **dict.fromkeys(PARTS, TOKEN_ONLY)},
    ),
    "layers that unload each other": (
        PARTS,
        {"lower": {"reset_session_idx": 2}, "upper": {"reset_session_idx": 1}},
    ),
    "a head that has layers": (
        {
            "first": folders.cut(WHOLE, [], folders.MIDDLE),
            "head": folders.cut(WHOLE, folders.MIDDLE, ["logits"]),
        },
        HEAD,
    ),
    "two stages on one cache": (
        {"a": WHOLE, "b": WHOLE},
        {"a": {"output_names_forwarder": {"logits": "unused"}}},
    ),
}


@pytest.fixture(params=LAYOUTS)
def folder(request, tmp_path):
    return folders.write_pipeline(tmp_path, *LAYOUTS[request.param])


def test_stages_give_the_tokens_of_the_whole(folder, tmp_path):
    model = tenon.LanguageModel(folder)
    assert model.generate(prompt(9), max_length=30) == GREEDY
    assert model.generate(prompt(9), max_length=30, chunk_size=4) == GREEDY
    whole = tenon.LanguageModel(folders.write(tmp_path / "whole", {"model": WHOLE}))
    for search in ({}, {"num_beams": 3}):
        prompts = [prompt(2), prompt(11), prompt(6)]
        expected = whole.generate(prompts, max_length=16, **search)
        assert model.generate(prompts, max_length=16, **search) == expected


def test_rewinding_and_appending_give_the_logits_of_a_fresh_run(folder):
    model = tenon.LanguageModel(folder)
    conversations = [model.conversation(max_new_tokens=4) for _ in range(2)]
    for length, more in [(0, 9), (13, 5), (11, 1), (4, 6), (0, 2)]:
        for seed, conversation in enumerate(conversations):
            conversation.rewind(length)
            conversation.append(prompt(more, seed))
            expected = REFERENCE.logits(conversation.tokens)
            np.testing.assert_allclose(conversation.logits(), expected, atol=1e-5)
            assert len(list(conversation)) == 4


def test_one_plan_and_one_limit_cover_all_stages(folder):
    options = tenon.SessionOptions()
    options.plan_only = True
    plan = tenon.LanguageModel(folder, options).plan(30)
    assert plan.complete
    free = tenon.LanguageModel(folder)
    assert free.plan(30).total_bytes == plan.total_bytes
    free.generate([prompt(29)], max_length=30)
    free.generate([prompt(9)], max_length=30)
    peak = free.memory_stats().peak
    assert peak.weight_bytes == plan.weight_bytes
    assert peak.total_bytes <= plan.total_bytes

    options = tenon.SessionOptions()
    options.memory_budget = tenon.MemoryBudget(plan.minimum_bytes)
    assert tenon.LanguageModel(folder, options).generate(prompt(9), max_length=30) == GREEDY
    assert options.memory_budget.used == 0
    options.memory_limit = plan.weight_bytes + 1000
    with pytest.raises(tenon.MemoryLimitError):
        tenon.LanguageModel(folder, options).generate(prompt(9), max_length=30)


def test_stages_share_one_arena(tmp_path):
    def arena(folder):
        model = tenon.LanguageModel(folder)
        model.generate(prompt(60))
        return model.memory_stats().peak.arena_bytes

    whole = arena(folders.write(tmp_path / "whole", {"model": WHOLE}))
    assert arena(folders.write_pipeline(tmp_path, PARTS, HEAD)) == whole > 0


def test_each_stage_is_a_span_and_a_head_waits_for_the_last_chunk(tmp_path):
    options = tenon.SessionOptions()
    options.enable_profiling = True
    options.profile_file_prefix = tmp_path / "trace"
    model = tenon.LanguageModel(folders.write_pipeline(tmp_path, PARTS, HEAD), options)
    model.generate(prompt(8), max_length=10, chunk_size=4)
    events = json.loads(Path(model.end_profiling()).read_text())
    spans = [event for event in events if event["name"] in PARTS]
    assert [span["name"] for span in spans] == [*list(PARTS)[:3], *PARTS, *PARTS]
    steps = [event for event in events if event["cat"] == "Node"]
    assert steps
    for step in steps:
        assert any(0 <= step["ts"] - span["ts"] <= span["dur"] for span in spans)


ADD = parse("""
    add (float[batch, length, 32] x, float[32] shift) => (float[batch, length, 32] y) {
      y = Add(x, shift)
    }""")


def test_forwarded_outputs_and_the_callers_inputs(tmp_path):
    stages = {"embedding": PARTS["embedding"], "add": ADD} | PARTS
    keys = {
        "embedding": {"output_names_forwarder": {EMBEDDED: "x"}},
        "add": {"output_names_forwarder": {"y": EMBEDDED}},
    }
    model = tenon.LanguageModel(folders.write_pipeline(tmp_path, stages, keys))
    zeros = {"shift": np.zeros(32, np.float32)}
    assert model.generate(prompt(9), max_length=30, inputs=zeros) == GREEDY
    assert model.plan(inputs=zeros).complete

    conversation = model.conversation(inputs={"shift": np.ones(32, np.float32)})
    conversation.append(prompt(9))
    np.testing.assert_array_equal(conversation.read(EMBEDDED), conversation.read("x") + 1)
    assert conversation.read(NORMED).shape == (1, 9, 32)
    with pytest.raises(tenon.InvalidArgument, match=r'add\.inputs: no earlier stage gives "shift"'):
        model.generate(prompt(9))
    with pytest.raises(tenon.InvalidArgument, match='no stage has an input "shfit"'):
        model.generate(prompt(9), inputs={"shfit": zeros["shift"]})


def test_a_stage_may_replace_an_input_of_the_runtime(tmp_path):
    reverse = parse("""
        reverse (int64[batch, length] input_ids) => (int64[batch, length] mirrored)
        <int64 last = {100}> { mirrored = Sub(last, input_ids) }""")
    keys = {"reverse": {"output_names_forwarder": {"mirrored": "input_ids"}}}
    folder = folders.write_pipeline(tmp_path, {"reverse": reverse, "all": WHOLE}, keys)
    conversation = tenon.LanguageModel(folder).conversation()
    for more in ([1, 2, 3], [4]):
        conversation.append(more)
    np.testing.assert_allclose(conversation.logits(), REFERENCE.logits([99, 98, 97, 96]), atol=1e-5)


def test_what_only_a_prompt_needs_is_dropped(tmp_path):
    total = parse("""
        total (int64[1, length] input_ids) => (int64 sum, int64[1, length] copy) {
          sum = ReduceSum<keepdims = 0>(input_ids)
          copy = Identity(input_ids)
        }""")
    use = parse("use (int64 sum) => (int64 negated) { negated = Neg(sum) }")
    stages = {"total": total, "use": use, "all": WHOLE}
    folder = folders.write_pipeline(tmp_path, stages, {"total": PROMPT_ONLY, "use": TOKEN_ONLY})
    conversation = tenon.LanguageModel(folder).conversation(max_length=30)
    conversation.append(prompt(9))
    with pytest.raises(tenon.InvalidArgument, match='the store has no "copy"'):
        conversation.read("copy")
    assert list(conversation) == GREEDY[9:]
    assert conversation.read("negated") == -sum(prompt(9))


def test_unloading_a_stage_frees_its_weights(tmp_path, python):
    large = folders.llama(folders.decoders.Architecture(**vars(folders.TINY) | {"ffn": 32768}))
    keys = {"a": PROMPT_ONLY, "b": TOKEN_ONLY | {"reset_session_idx": 0}}
    folder = folders.write_pipeline(tmp_path, {"a": large, "b": large}, keys)
    code = """
        import sys, tenon
        from benchmarks.run_peer import status_bytes
        model = tenon.LanguageModel(sys.argv[1])
        conversation = model.conversation()
        def held():
            return status_bytes("VmRSS"), model.memory_stats().current.weight_bytes
        for _ in range(2):
            conversation.rewind(0)
            conversation.append([1, 2, 3])
            before = held()
            tokens = [next(conversation) for _ in range(5)]
            print([[b - a for a, b in zip(held(), before)], tokens])
    """
    alone = tenon.InferenceSession(folder / "a.onnx").memory_stats().current.weight_bytes
    assert alone > 48 << 20
    for line in python(folder, code=code).splitlines():
        (resident, counted), tokens = json.loads(line)
        assert counted == alone
        assert resident > alone - (2 << 20)
        assert [1, 2, 3, *tokens] == folders.Reference(large).greedy([1, 2, 3], 8)


@pytest.mark.parametrize(
    ("keys", "error", "message"),
    [
        ({"filename": "gone.onnx"}, tenon.NoSuchFile, r"upper\.filename: .*gone\.onnx"),
        (
            {"inputs": ["nothing"]},
            tenon.InvalidGraph,
            r'upper\.inputs: upper.onnx has no input "nothing"',
        ),
        ({"inputs": []}, tenon.InvalidGraph, r"upper\.inputs: it leaves out"),
        ({"outputs": ["nothing"]}, tenon.InvalidGraph, r'upper\.outputs: .* no output "nothing"'),
        (
            {"output_names_forwarder": {"a": "b"}},
            tenon.InvalidGraph,
            r'upper\.output_names_forwarder: .*"a"',
        ),
        (
            {"reset_session_idx": 4},
            tenon.InvalidGraph,
            r"upper\.reset_session_idx: .* 0 to 3, not 4",
        ),
        (
            {"reset_session_idx": 2},
            tenon.InvalidGraph,
            r"upper\.reset_session_idx: .*another stage",
        ),
        ({"reset_session_idx": -2}, tenon.InvalidGraph, r"upper\.reset_session_idx: .*not -2"),
        ({"run_on_promt": False}, tenon.InvalidGraph, r"upper\.run_on_promt: there is no such key"),
        ({"is_lm_head": "yes"}, tenon.InvalidGraph, r"upper\.is_lm_head: it must be true or false"),
        (
            {"session_options": {"intra_op_num_threads": 5000}},
            tenon.InvalidArgument,
            r"upper\..*intra_op_num_threads",
        ),
    ],
)
def test_a_fault_in_a_stage_names_the_file_and_the_key(tmp_path, keys, error, message):
    folder = folders.write_pipeline(tmp_path, PARTS, {"upper": keys})
    with pytest.raises(
        error, match=r"genai_config\.json: model\.decoder\.pipeline\[0\]\." + message
    ):
        tenon.LanguageModel(folder)


def test_each_phase_needs_logits(tmp_path):
    folder = folders.write_pipeline(tmp_path, PARTS, {"head": PROMPT_ONLY})
    with pytest.raises(
        tenon.InvalidGraph, match='pipeline: no stage with run_on_token_gen gives "logits"'
    ):
        tenon.LanguageModel(folder)
