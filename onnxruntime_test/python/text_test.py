"""Strings, maps and images: what ONNX's own cases leave out."""

import gc
import struct
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import tenon
from onnxruntime_test.python import graphs
from onnxruntime_test.python.nodes import Node, map_model, noise, texts

WORDS = texts(["", "naïve", "a\0b"], ["模型", "x" * 5000, "pear"])
ECHO = graphs.identity("string")


def echo(feed):
    return tenon.InferenceSession(ECHO).run(None, {"x": feed})[0]


@pytest.mark.parametrize(
    "feed", [WORDS, WORDS.astype(str), WORDS.tolist(), WORDS.T, WORDS[:0], np.array("one"), "one"]
)
def test_strings_come_back_as_they_went_in(feed):
    np.testing.assert_array_equal(echo(feed), np.array(feed, object), strict=True)


def test_bytes_that_are_not_utf8_are_kept():
    assert [each.encode(errors="surrogateescape") for each in echo([b"\xff!"])] == [b"\xff!"]


@pytest.mark.parametrize("feed", [[1, 2], ["a", None], [["a"], ["b", "c"]], noise(2)])
def test_an_input_of_strings_takes_nothing_else(feed):
    with pytest.raises(tenon.InvalidArgument, match='"x" must hold strings'):
        echo(feed)


def test_an_input_of_numbers_takes_no_strings():
    with pytest.raises(tenon.InvalidArgument, match='"x"'):
        tenon.InferenceSession(graphs.RELU).run(None, {"x": WORDS})


@pytest.mark.parametrize("fed", [0, 1, None])
@pytest.mark.parametrize(
    ("operator", "operands", "attributes", "expected"),
    [
        ("Transpose", [], {}, WORDS.T),
        ("Reshape", [[3, 2]], {}, WORDS.reshape(3, 2)),
        ("Gather", [[2, 0]], {"axis": 1}, WORDS[:, [2, 0]]),
        ("Slice", [[-1], [-9], [1], [-2]], {}, WORDS[:, ::-2]),
        ("Concat", [WORDS[::-1]], {"axis": 1}, np.hstack([WORDS, WORDS[::-1]])),
        ("Tile", [[2, 1]], {}, np.tile(WORDS, (2, 1))),
        ("Expand", [[2, 1, 1]], {}, np.stack([WORDS] * 2)),
        ("Pad", [[0, 1, 0, 0]], {}, np.hstack([texts([""], [""]), WORDS])),
        ("GatherND", [[[1, 2]]], {}, texts("pear")),
        ("Compress", [[False, True]], {"axis": 0}, WORDS[1:]),
        ("ScatterND", [[[0]], WORDS[1:]], {}, WORDS[[1, 1]]),
        ("Equal", [texts("pear")], {}, WORDS == "pear"),
        ("StringConcat", [texts(["<"], [">"])], {}, WORDS + texts(["<"], [">"])),
        ("Unique", [], {}, np.unique(WORDS)),
    ],
)
def test_strings_are_moved_and_compared(operator, operands, attributes, expected, fed):
    node = Node(operator, [WORDS, *map(np.asarray, operands)], fed=fed, **attributes)
    np.testing.assert_array_equal(node.run()[0], expected, strict=True)


def test_casts_between_strings_and_numbers():
    def cast(array, to):
        return Node("Cast", [array], to=to).run()[0].tolist()

    reals = np.array([0.5, -3, 1e20, np.inf], np.float32)
    assert cast(texts(*cast(reals, TensorProto.STRING)), TensorProto.FLOAT) == reals.tolist()
    assert cast(np.array([-(2**63), 7]), TensorProto.STRING) == [str(-(2**63)), "7"]
    assert cast(texts(str(2**63 - 1), "-2", "3.9"), TensorProto.INT64) == [2**63 - 1, -2, 3]
    assert np.isnan(cast(texts("NaN"), TensorProto.DOUBLE)[0])


GROW = graphs.model("""
    grow (int64 trips, string[1] start, bool twice) => (string[1] end, string[n, 1] all) {
      end, all = Loop(trips, "", start) <body =
          step (int64 i, bool go, string[1] x) => (bool on, string[1] y, string[1] each) {
        on = Identity(go)
        digit = Cast<to = 8>(i)
        each = If(twice) <
            then_branch = a () => (string two) { two = StringConcat(digit, digit) },
            else_branch = b () => (string dash) { dash = Constant<value_string = "-">() }>
        y = StringConcat(x, each)
      }>
    }""")


def test_strings_outlive_their_loop_their_request_and_their_session():
    session = tenon.InferenceSession(GROW)

    def run(trips):
        feeds = {"trips": np.array(trips), "start": texts(">"), "twice": np.array(trips % 2 == 1)}
        values = {name: tenon.OrtValue.ortvalue_from_numpy(x) for name, x in feeds.items()}
        return session.run_with_ort_values(None, values)

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(run, range(1, 40)))
    session = None
    gc.collect()
    for trips, (end, every) in enumerate(results, 1):
        pieces = [f"{i}{i}" if trips % 2 else "-" for i in range(trips)]
        assert end.numpy().tolist() == [">" + "".join(pieces)]
        assert every.numpy().tolist() == pieces


def test_strings_count_against_a_limit_until_their_request_ends():
    options = tenon.SessionOptions()
    options.memory_limit = "4MiB"
    session = tenon.InferenceSession(GROW, options)
    feeds = {"start": ["x" * 10_000], "twice": True}
    with pytest.raises(tenon.Error, match="memory_limit"):
        session.run(None, feeds | {"trips": 1000})
    for _ in range(30):
        assert len(session.run(None, feeds | {"trips": 100})[0][0]) == 10_380
    assert not session.plan({"trips": np.array(1), "twice": np.array(True)}).complete


def test_a_string_output_is_bound_by_name_but_not_to_a_buffer():
    session = tenon.InferenceSession(ECHO)
    binding = session.io_binding()
    binding.bind_cpu_input("x", WORDS)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], WORDS)
    with pytest.raises(tenon.InvalidArgument, match="string"):
        binding.bind_ortvalue_output("y", tenon.OrtValue.ortvalue_from_numpy(WORDS))
        session.run_with_iobinding(binding)


def test_a_sequence_holds_strings():
    model = graphs.model("""
        g (seq(string[]) list, string[] item) => (seq(string[]) longer) {
          doubled = StringConcat(item, item)
          longer = SequenceInsert(list, doubled)
        }""")
    (longer,) = tenon.InferenceSession(model).run(None, {"list": [["a"]], "item": ["b", "c"]})
    assert [each.tolist() for each in longer] == [["a"], ["bb", "cc"]]


def test_constant_strings_are_saved(tmp_path):
    options = tenon.SessionOptions()
    options.optimized_model_filepath = tmp_path / "saved.onnx"
    model = Node("Concat", [WORDS, WORDS[::-1]], fed=1, axis=0).model
    tenon.InferenceSession(model.SerializeToString(), options)
    (rows,) = tenon.InferenceSession(tmp_path / "saved.onnx").run(None, {"x0": WORDS})
    np.testing.assert_array_equal(rows, WORDS[[0, 1, 1, 0]])


def test_letter_case_is_unicodes():
    words = texts("ÉTÉ", "Straße", "Über")
    node = Node("StringNormalizer", [words], case_change_action="LOWER", stopwords=["über"])
    assert node.run()[0].tolist() == ["été", "straße"]


def test_maps_go_in_and_come_out_as_dicts():
    vectorize = map_model("DictVectorizer", "string", "float", string_vocabulary=["b", "é", "a"])
    vectorize.graph.node.append(
        helper.make_node("ZipMap", ["y"], ["z"], domain="ai.onnx.ml", classlabels_int64s=[7, 5, 6])
    )
    vectorize.graph.output.add(name="z")
    session = tenon.InferenceSession(vectorize.SerializeToString())
    assert session.get_inputs()[0].type == "map(string,tensor(float))"
    assert session.get_outputs()[1].type == "seq(map(int64,tensor(float)))"
    row, maps = session.run(None, {"x": {"a": 1.5, "unknown": 9, "é": 2}})
    assert (row.tolist(), maps) == ([[0, 2, 1.5]], [{7: 0, 5: 2, 6: 1.5}])
    assert session.run(["z"], {"x": {}}) == [[{7: 0, 5: 0, 6: 0}]]
    for feed, message in [(noise(3), "give it a dict"), ({1: 2.0}, "must hold strings")]:
        with pytest.raises(tenon.InvalidArgument, match=message):
            session.run(None, {"x": feed})


def png(height, width, colour_type, rows):
    def chunk(kind, body):
        return (
            struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, 8, colour_type, 0, 0, 0))
    pixels = chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows)))
    return np.frombuffer(b"\x89PNG\r\n\x1a\n" + header + pixels + chunk(b"IEND", b""), np.uint8)


@pytest.mark.parametrize(
    ("colour_type", "stored", "rgb"), [(0, 1, [0, 0, 0]), (2, 3, [0, 1, 2]), (6, 4, [0, 1, 2])]
)
def test_a_png_gives_three_channels_whatever_it_has(colour_type, stored, rgb):
    pixels = np.random.default_rng(0).integers(0, 256, (5, 7, stored), np.uint8)
    file = png(5, 7, colour_type, pixels)
    for order, channels in [("RGB", rgb), ("BGR", rgb[::-1])]:
        (image,) = Node("ImageDecoder", [file], pixel_format=order).run()
        np.testing.assert_array_equal(image, pixels[..., channels], strict=True)


@pytest.mark.parametrize("kind", ["jpeg", "png", "webp"])
def test_an_image_that_is_cut_short_is_empty(kind):
    case = f"backend/test/data/node/test_image_decoder_decode_{kind}_rgb/test_data_set_0"
    file = onnx.numpy_helper.to_array(
        onnx.load_tensor(Path(onnx.__file__).parent / case / "input_0.pb")
    )
    for length in (0, 4, 40, len(file) // 2):
        assert Node("ImageDecoder", [file[:length]]).run()[0].shape == (0, 0, 3)


def test_an_image_counts_against_a_limit():
    node = Node("ImageDecoder", [png(50_000, 50_000, 2, [])])
    options = tenon.SessionOptions()
    options.memory_limit = "64MiB"
    with pytest.raises(tenon.Error, match="memory_limit"):
        tenon.InferenceSession(node.model.SerializeToString(), options).run(None, node.feeds)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (Node("Add", [WORDS, WORDS]), "string"),
        (Node("Relu", [WORDS]), "string"),
        (Node("Less", [WORDS, WORDS]), "string"),
        (Node("ReduceMax", [WORDS]), "string"),
        (Node("MatMul", [WORDS, WORDS.T]), "string"),
        (Node("TopK", [WORDS, np.array([1])], 2), "string"),
        (Node("ScatterND", [WORDS, np.array([[0]]), WORDS[1:]], reduction="add"), "string"),
        (Node("BitCast", [np.array([1])], to=8, version=26), "string"),
        (Node("BitCast", [WORDS], to=7, version=26), "string"),
        (Node("EyeLike", [noise(2, 2)], dtype=8), "string"),
        (Node("Bernoulli", [noise(2, 2)], dtype=99), "99"),
        (Node("RandomNormal", [], shape=[2], dtype=8), "string"),
        (Node("Cast", [WORDS], to=1), '"" is not a number'),
        (Node("StringConcat", [WORDS, WORDS.T]), r"\[2,3\].*\[3,2\]"),
        (Node("StringConcat", [WORDS, noise(3)]), "float"),
        (Node("StringSplit", [np.full([1] * 12, "a", object)], 2), "12"),
        (Node("StringNormalizer", [WORDS]), r"must be \[C\] or \[1,C\]"),
        (Node("StringNormalizer", [texts(b"a\xff")]), "not UTF-8 at byte 1"),
        (Node("RegexFullMatch", [WORDS], pattern="("), "is no regular expression"),
        (Node("com.microsoft.Tokenizer", [WORDS]), "either tokenexp or separators"),
        (Node("com.microsoft.Tokenizer", [np.full([1] * 12, "a", object)], tokenexp="."), "12"),
        (Node("ImageDecoder", [np.frombuffer(b"BM..", np.uint8)]), "BMP images are not supported"),
        (Node("ImageDecoder", [np.zeros(1, np.uint8)], pixel_format="CMYK"), "CMYK"),
    ],
    ids=lambda each: each.model.graph.node[0].op_type if isinstance(each, Node) else "",
)
def test_a_bad_node_names_its_fault(node, message):
    with pytest.raises(tenon.Error, match=message):
        node.run()


@pytest.mark.parametrize(
    ("pattern", "text", "matches"),
    [
        ("a|ab", "ab", True),
        ("a$", "a\n", False),
        ("", "", True),
        (r"\p{Greek}+?.", "λόγ!", True),
        ("(a+)+b", "a" * 60, False),
        ("|".join(f"w{i}" for i in range(2000)), "w1999", True),
        (".*", b"\xff", False),
    ],
    ids=range(7),
)
def test_a_whole_text_matches_or_not(pattern, text, matches):
    assert Node("RegexFullMatch", [texts(text)], pattern=pattern).run()[0].tolist() == [matches]
