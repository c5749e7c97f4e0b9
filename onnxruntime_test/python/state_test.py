"""States from Python, on the graph of examples/stateful_attention.py."""

import numpy as np
import pytest

import tenon
from examples import stateful_attention as example

BATCH = 4
EVERY_FORM = pytest.mark.parametrize(
    ("layout", "type_"), [(layout, type_) for layout in example.LAYOUTS for type_ in example.TYPES]
)


class Decoder:
    """The example's graph with a state, beside the same arithmetic in float64."""

    def __init__(self, layout="BHLS", type_="fp32", length=37, **state_options):
        element, self.dtype = example.TYPES[type_]
        self.layout = layout
        self.random = np.random.default_rng(1)
        self.session = tenon.InferenceSession(example.build(layout, element))
        self.state = self.session.create_state(**state_options)
        self.past = {name: self.noise(2, length) for name in ("past_k", "past_v")}
        self.state.load(self.past)

    def noise(self, heads, length):
        shape = example.arrange(self.layout, B=BATCH, H=heads, L=length, S=32)
        return self.random.standard_normal(shape).astype(self.dtype)

    def feeds(self, beams, tokens=1):
        new = {"q": self.noise(8, tokens), "k": self.noise(2, tokens), "v": self.noise(2, tokens)}
        return new | {"beam_idx": np.array(beams, np.int32)}

    def expected(self, feeds):
        """Also moves the reference's past on."""
        for x in "kv":
            beams = np.take(self.past[f"past_{x}"], feeds["beam_idx"], self.layout.index("B"))
            self.past[f"past_{x}"] = np.concatenate([beams, feeds[x]], self.layout.index("L"))
        q, k, v = (
            array.astype(np.float64).transpose(example.LAYOUTS[self.layout])
            for array in (feeds["q"], self.past["past_k"], self.past["past_v"])
        )
        weights = np.exp(q @ k.repeat(4, 1).swapaxes(2, 3) * float(self.dtype(32**-0.5)))
        return weights / weights.sum(-1, keepdims=True) @ v.repeat(4, 1)

    def assert_holds_the_past(self):
        for name, array in self.state.read().items():
            np.testing.assert_array_equal(array, self.past[name])


@EVERY_FORM
def test_twenty_steps_of_changing_beams_match_float64(layout, type_):
    decoder = Decoder(layout, type_)
    assert decoder.state.copied_inputs == []
    for step in range(20):
        beams = [[0, 1, 2, 3], [2, 2, 2, 2], decoder.random.integers(BATCH, size=BATCH)][step % 3]
        feeds = decoder.feeds(beams, tokens=1 + 2 * (step == 7))
        (y,) = decoder.session.run(None, feeds, state=decoder.state)
        rounding = 2**-8 if type_ == "bf16" else 0  # Of the result alone.
        np.testing.assert_allclose(y.astype(float), decoder.expected(feeds), rounding, 1e-5)
    decoder.assert_holds_the_past()
    # Nothing as large as one past was ever made.
    assert decoder.session.memory_stats().peak.output_bytes < decoder.past["past_k"].nbytes / 2


@EVERY_FORM
def test_the_example_runs_one_step_for_each_token(python, layout, type_):
    flags = ["--layout", layout, "--type", type_, "--length", 50, "--steps", 3]
    *steps, summary = python("examples/stateful_attention.py", *flags).splitlines()
    assert [line.split()[0] for line in steps] == ["tenon.Attention"] * 3
    assert "holds 53 positions" in summary


def test_a_run_without_the_state_is_plain_onnx():
    decoder = Decoder()
    feeds = decoder.feeds([3, 3, 0, 1])
    y, present_k, _ = decoder.session.run(None, feeds | decoder.past)
    np.testing.assert_array_equal(y, decoder.session.run(None, feeds, state=decoder.state)[0])
    np.testing.assert_array_equal(present_k, decoder.state.read()["past_k"])


def test_fork_rewind_reorder_and_reset():
    decoder = Decoder()
    state, first = decoder.state, dict(decoder.past)
    fork = state.fork()
    decoder.session.run(None, decoder.feeds([0, 1, 2, 3]), state=state)
    assert (state.length, fork.length, state.batch) == (38, 37, 4)
    state.rewind(30)
    state.reorder(np.array([3, 3, 0]))
    np.testing.assert_array_equal(state.read()["past_v"], first["past_v"][[3, 3, 0], :, :30])
    np.testing.assert_array_equal(fork.read()["past_v"], first["past_v"])
    with pytest.raises(tenon.InvalidArgument, match="holds 30 positions"):
        state.rewind(31)
    state.reset()
    assert (state.length, state.nbytes) == (0, 0)


def test_a_float16_cache_halves_the_bytes():
    decoder = Decoder(length=1024, float16_cache=True)
    assert decoder.state.nbytes < 0.52 * Decoder(length=1024).state.nbytes
    feeds = decoder.feeds([1, 0, 0, 3])
    (y,) = decoder.session.run(None, feeds, state=decoder.state)
    np.testing.assert_allclose(y, decoder.expected(feeds), atol=1e-3)
    assert decoder.state.read()["past_k"].dtype == np.float32


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda d: d.feeds([1, 1, 1, 1], tokens=4), "capacity is 40 positions, and this needs 41"),
        (lambda d: d.feeds([0, 4, 0, 0]), "beam_idx has 4, but the state holds 4"),
        (lambda d: d.feeds([1, 1, 1, 1]) | d.past, "comes from the state"),
    ],
)
def test_a_failure_leaves_the_state_unchanged(change, message):
    decoder = Decoder(capacity=40)
    with pytest.raises(tenon.InvalidArgument, match=message):
        decoder.session.run(None, change(decoder), state=decoder.state)
    decoder.assert_holds_the_past()


def test_a_binding_and_a_plan_take_the_state():
    decoder = Decoder(length=64)
    feeds, binding = decoder.feeds([0, 0, 1, 1]), decoder.session.io_binding()
    plan = decoder.session.plan(feeds, state=decoder.state)
    for name, array in feeds.items():
        binding.bind_cpu_input(name, array)
    binding.bind_output("y")
    decoder.session.run_with_iobinding(binding, state=decoder.state)
    np.testing.assert_allclose(binding.copy_outputs_to_cpu()[0], decoder.expected(feeds), atol=1e-5)
    assert plan.state_bytes == decoder.state.nbytes
    later = decoder.session.plan(feeds, state=decoder.state, dims={"past": 4095})
    assert later.state_bytes == pytest.approx(2 * BATCH * 2 * 4096 * 32 * 4, rel=0.02)
