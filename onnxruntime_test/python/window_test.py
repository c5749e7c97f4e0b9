"""Prompts that run in windows, against a reference that follows the format in NumPy."""

import dataclasses

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import tenon
from onnxruntime_test.python import folders, graphs
from onnxruntime_test.python.folders import TINY, prompt

W, C, HEADS, SIZE, PAD_VALUE = 4, 24, 2, 3, 128
SIZES = dataclasses.replace(TINY, positions=C)
LENGTHS = [1, W - 1, W, W + 1, 3 * W + 2]

# Each layer's logits are a hash of every element that it is fed.
RANDOM = np.random.default_rng(0)
OF_KEYS = RANDOM.integers(1, 99, (HEADS, 1, SIZE, C))
OF_VALUES = RANDOM.integers(1, 99, (HEADS, 1, C, SIZE))
OF_MASK = RANDOM.integers(1, 99, (1, C))
OFFSETS = np.arange(HEADS * SIZE).reshape(HEADS, 1, SIZE, 1)
SPREAD = RANDOM.integers(1, 10007, TINY.vocabulary)


def adding(step, tensor, weights):
    return f"""wide_{step} = Cast<to = 6>({tensor})
               weighted_{step} = Mul(wide_{step}, {weights})
               part_{step} = ReduceSum<keepdims = 0>(weighted_{step})
               sum_{step} = Add(sum_{step - 1}, part_{step})"""


def layer(number, source, target):
    model = onnx.load_from_string(
        graphs.model(f"""
        layer (int32[1, S] {source}, int32[1, S] position_ids, int32[1, {C}] attention_mask,
               int32[1, 1] past_sequence_length, int32[1] total_sequence_length,
               uint8[{HEADS}, 1, {SIZE}, P] key_{number}_in,
               uint8[{HEADS}, 1, P, {SIZE}] value_{number}_in)
        => (int32[1, S] {target}, uint8[{HEADS}, 1, {SIZE}, S] key_{number}_out,
            uint8[{HEADS}, 1, S, {SIZE}] value_{number}_out)
        <int32 seven = {{7}}, int32 byte = {{251}}, int32 prime = {{10007}}> {{
          scaled = Mul({source}, seven)
          placed = Add(scaled, position_ids)
          spread = Add(placed, offsets)
          key = Mod(spread, byte)
          rest = Sub(byte, key)
          value = Transpose<perm = [0, 1, 3, 2]>(rest)
          key_{number}_out = Cast<to = 2>(key)
          value_{number}_out = Cast<to = 2>(value)
          keys = Concat<axis = 3>(key_{number}_in, key_{number}_out)
          values = Concat<axis = 2>(value_{number}_in, value_{number}_out)
          scalars = Mul(past_sequence_length, seven)
          sum_0 = Add(scalars, total_sequence_length)
          {adding(1, "keys", "of_keys")}
          {adding(2, "values", "of_values")}
          {adding(3, "attention_mask", "of_mask")}
          sum = Add(sum_3, {source})
          {target} = Mod(sum, prime)
        }}""")
    )
    weights = {"offsets": OFFSETS, "of_keys": OF_KEYS, "of_values": OF_VALUES, "of_mask": OF_MASK}
    for name, array in weights.items():
        model.graph.initializer.append(numpy_helper.from_array(array.astype(np.int32), name))
    return model


def head():
    model = onnx.load_from_string(
        graphs.model(f"""
        head (int32[1, S] top) => (float[1, S, {TINY.vocabulary}] logits)
        <int64[1] last = {{2}}, int32 prime = {{10007}}> {{
          column = Unsqueeze(top, last)
          product = Mul(column, spread)
          hash = Mod(product, prime)
          logits = Cast<to = 1>(hash)
        }}""")
    )
    model.graph.initializer.append(numpy_helper.from_array(SPREAD.astype(np.int32), "spread"))
    return model


def write(folder, alignment, stages=None, keys=None):
    stages = stages or {
        "lower": layer(0, "input_ids", "middle"),
        "upper": layer(1, "middle", "top"),
        "head": head(),
    }
    return folders.write_pipeline(
        folder,
        stages,
        keys or {"head": {"is_lm_head": True}},
        SIZES,
        sliding_window={"window_size": W, "pad_value": PAD_VALUE, "alignment": alignment},
        inputs={"past_key_names": "key_%d_in", "past_value_names": "value_%d_in"},
        outputs={"present_key_names": "key_%d_out", "present_value_names": "value_%d_out"},
    )


class Reference:
    """Keeps all that was ever appended, and takes the end of it for each pass."""

    def __init__(self, alignment, tokens):
        self.keys = [np.full((HEADS, 1, SIZE, C), PAD_VALUE) for _ in range(2)]
        self.values = [np.full((HEADS, 1, C, SIZE), PAD_VALUE) for _ in range(2)]
        self.real = [0] * C
        pads = [None] * (-len(tokens) % W)
        padded = pads + tokens if alignment == "right" else tokens + pads
        self.counted = len(pads) + len(tokens) if alignment == "right" else len(tokens)
        for start in range(0, len(padded), W):
            self.run(padded[start : start + W], start + W - 1)

    def step(self, tokens):
        self.counted += len(tokens)
        self.run(tokens, self.counted - 1)

    def run(self, tokens, past_sequence_length):
        real = [int(token is not None) for token in tokens]
        positions = (sum(self.real) + np.cumsum(real) - 1) * real
        self.real += real
        x = np.array([token or 0 for token in tokens])
        for i in range(2):
            key = (x * 7 + positions + OFFSETS) % 251
            self.keys[i] = np.concatenate([self.keys[i], key], 3)
            self.values[i] = np.concatenate([self.values[i], (251 - key).swapaxes(2, 3)], 2)
            cached = (self.keys[i][..., -C:] * OF_KEYS).sum()
            cached += (self.values[i][:, :, -C:] * OF_VALUES).sum()
            x = (
                cached + (self.real[-C:] * OF_MASK).sum() + past_sequence_length * 7 + C + x
            ) % 10007
        self.logits = x[np.flatnonzero(real)[-1]] * SPREAD % 10007


@pytest.mark.parametrize("length", LENGTHS)
@pytest.mark.parametrize("alignment", ["right", "left"])
def test_every_input_is_as_the_format_has_it(tmp_path, alignment, length):
    model = tenon.LanguageModel(write(tmp_path, alignment))
    conversation = model.conversation()
    conversation.append(prompt(length))
    reference = Reference(alignment, prompt(length))
    for _ in range(length, C):
        np.testing.assert_array_equal(conversation.logits(), reference.logits)
        reference.step([next(conversation)])
    assert model.generate([prompt(2), prompt(length)])[1] == conversation.tokens


@pytest.mark.parametrize("alignment", ["right", "left"])
def test_a_later_prompt_leaves_no_padding_and_a_rewind_starts_afresh(tmp_path, alignment):
    model = tenon.LanguageModel(write(tmp_path, alignment))
    conversation = model.conversation()
    conversation.append(prompt(5))
    later = prompt(2 * W + 2, 1)
    conversation.append(later)
    reference = Reference(alignment, prompt(5))
    for tokens in (later[:W], later[W : 2 * W], later[-2:-1], later[-1:]):
        reference.step(tokens)
    np.testing.assert_array_equal(conversation.logits(), reference.logits)

    conversation.rewind(7)
    conversation.append([1, 2])
    np.testing.assert_array_equal(
        conversation.logits(), Reference(alignment, conversation.tokens).logits
    )
    assert model.memory_stats().peak.state_bytes == model.plan().state_bytes
    with pytest.raises(tenon.Unsupported, match="no beams"):
        model.generate(prompt(5), num_beams=2)


def test_stages_of_either_phase_may_have_the_same_layers_but_not_some(tmp_path):
    lower, upper = layer(0, "input_ids", "middle"), layer(1, "middle", "top")
    stages = {"first": lower, "later": lower, "upper": upper, "head": head()}
    keys = {"first": {"run_on_token_gen": False}, "later": {"run_on_prompt": False}}
    plain = tenon.LanguageModel(write(tmp_path / "plain", "right"))
    model = tenon.LanguageModel(write(tmp_path, "right", stages, keys))
    assert model.generate(prompt(9)) == plain.generate(prompt(9))

    stages["later"] = layer(0, "input_ids", "middle")
    stages["later"].graph.input.extend(upper.graph.input[-2:])
    message = r'json: .*later\.inputs: it shares "key_0_in" with stage "first"'
    with pytest.raises(tenon.InvalidGraph, match=message):
        tenon.LanguageModel(write(tmp_path, "right", stages, keys))


def with_lengths(model, capacity):
    """Attention takes its lengths from the runtime, and not from a mask."""
    graph = model.graph
    last, total = next(n for n in graph.node if n.op_type == "GroupQueryAttention").input[5:7]
    nodes = [
        helper.make_node("Squeeze", ["past_sequence_length", "constants.ones"], [last]),
        helper.make_node("Identity", ["total_sequence_length"], [total]),
        *(node for node in graph.node if "attn_mask" not in node.name),
    ]
    graph.ClearField("node")
    graph.node.extend(nodes)
    for value in graph.input[2:] if capacity else []:
        value.type.tensor_type.shape.dim[2].dim_value = capacity
    del graph.input[1]
    for name, shape in [("past_sequence_length", [1, 1]), ("total_sequence_length", [1])]:
        graph.input.append(helper.make_tensor_value_info(name, TensorProto.INT32, shape))
    return model


@pytest.mark.parametrize("length", [*LENGTHS, C - 1])
@pytest.mark.parametrize("cache", ["fixed", "free", "masked"])
def test_windows_over_a_cache_that_stays_put(tmp_path, cache, length):
    graph = folders.llama()
    reference = folders.Reference(graph)
    if cache != "masked":
        graph = with_lengths(graph, C if cache == "fixed" else None)
    window = {"window_size": W, "alignment": "left", "slide_key_value_cache": False}
    model = tenon.LanguageModel(
        folders.write(tmp_path, {"model": graph}, SIZES, sliding_window=window)
    )
    assert model.generate(prompt(length)) == reference.greedy(prompt(length), C)
    assert model.memory_stats().peak.total_bytes <= model.plan().total_bytes

    conversation = model.conversation()
    for more in (prompt(length), prompt(min(6, C - length), 1)):
        conversation.append(more)
    np.testing.assert_allclose(
        conversation.logits(), reference.logits(conversation.tokens), atol=1e-5
    )
