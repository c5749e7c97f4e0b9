"""Random graphs over many operators. Expected values come from onnx.reference."""

import functools

import pytest
from onnx import helper

import tenon
from onnxruntime_test.stress import cases
from onnxruntime_test.stress.wide_graphs import WideGraph

SEEDS = range(60)


@functools.cache
def grown(seed):
    graph = WideGraph(seed)
    return graph, *graph.grow()


def session_of(model, blocks_per_slice=None):
    options = tenon.SessionOptions()
    options.add_session_config_entry("tenon.verify_plans", "1")
    if blocks_per_slice:
        options.add_session_config_entry("tenon.blocks_per_slice", str(blocks_per_slice))
    return tenon.InferenceSession(model.SerializeToString(), options)


@pytest.mark.parametrize("seed", SEEDS)
def test_results_are_the_references(seed):
    graph, values, feeds = grown(seed)
    ends = [x for x in values if x in graph.unread]
    # Where every value is an output, none is fused away or overwritten.
    for outputs, blocks_per_slice in [(values, None), (ends, None), (ends, 1 + seed % 4)]:
        session = session_of(graph.model_of(outputs), blocks_per_slice)
        for index, feed in enumerate(feeds):
            expected = {x.name: x.plain[index] for x in outputs}
            actual = dict(zip(expected, session.run(None, feed), strict=True))
            assert cases.mismatch(actual, expected) is None


@pytest.mark.parametrize("seed", SEEDS)
def test_a_plan_has_the_sizes_of_a_run(seed):
    graph, values, feeds = grown(seed)
    for feed in feeds[1:3]:
        shapes = {name: array.shape for name, array in feed.items()}
        session = session_of(graph.model_of(values))
        plan = session.plan(shapes)
        results = session.run(None, feed)
        assert plan.complete
        assert plan.arena_bytes == session.memory_stats().peak.arena_bytes
        for x, result in zip(values, results, strict=True):
            assert session.plan(shapes, outputs=[x.name]).output_bytes == result.nbytes, x.name


@pytest.mark.parametrize("seed", SEEDS)
def test_shape_rules_alone_give_the_references_shapes(seed):
    graph, values, feeds = grown(seed)
    model = graph.model_of([])
    for x in values:
        model.graph.node.append(helper.make_node("Shape", [x.name], [f"{x.name}_shape"]))
        model.graph.output.add(name=f"{x.name}_shape")
    session = session_of(model)
    for index, feed in enumerate(feeds):
        shapes = [tuple(shape) for shape in session.run(None, feed)]
        assert shapes == [x.plain[index].shape for x in values]


def test_the_graphs_cover_many_operators():
    assert len({node.op_type for seed in SEEDS for node in grown(seed)[0].nodes}) >= 80
