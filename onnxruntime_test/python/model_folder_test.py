"""How a folder's files are found and read."""

import json

import onnx
import pytest

import tenon
from onnxruntime_test.python import folders, graphs
from onnxruntime_test.python.folders import prompt

GRAPH = folders.llama()
GREEDY = folders.Reference(GRAPH).greedy(prompt(5), 12)


@pytest.fixture
def config(tmp_path):
    return folders.write(tmp_path, {"model": GRAPH}) / "genai_config.json"


def edit(config, change):
    settings = json.loads(config.read_text())
    change(settings)
    config.write_text(json.dumps(settings))


@pytest.mark.parametrize(
    "save",
    [
        lambda text: b"\xef\xbb\xbf" + text.replace(", ", ",\r\n").encode(),
        lambda text: f"// A title\n\n{text}\n\n".encode(),
        lambda text: text.replace("context_length", "Context_Length").encode(),
        lambda text: text.replace(": 64", ": 64.0").encode(),
        lambda text: text.replace('"pad_token_id": 0', '"pad_token_id": null').encode(),
    ],
)
def test_settings_as_people_save_them(config, save):
    config.write_bytes(save(config.read_text()))
    for path in (config, config.parent, f"{config.parent}/"):
        assert tenon.LanguageModel(path).generate(prompt(5), max_length=12) == GREEDY


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"llama",', '"llama"', 'malformed JSON near "type".*line 1'),
        ('"type"', '"vocab_size"', 'near "vocab_size": the key is repeated'),
        ('"llama"', "[" * 100, "nests more than 64 deep"),
        (
            '"context_length": 64',
            '"context_length": "64"',
            r"model\.context_length: it must be a whole",
        ),
        ('"context_length"', '"length"', r"model\.context_length: it is required"),
        ('"filename"', '"file"', r"model\.decoder\.filename: it is required"),
        (
            '"filename"',
            '"sliding_window": {"window_size": 33}, "filename"',
            r"window_size: .* 2 to 32",
        ),
        ('"past_present_share_buffer": true', '"num_beams": 0', r"search\.num_beams: "),
    ],
)
def test_bad_settings_name_the_file_and_the_key(config, old, new, message):
    config.write_text(config.read_text().replace(old, new))
    with pytest.raises(tenon.InvalidGraph, match=rf"genai_config\.json: .*{message}"):
        tenon.LanguageModel(config.parent)


def test_the_folders_search_is_the_default(config):
    edit(config, lambda it: it["search"].update(max_length=9, top_k=7, diversity_penalty=0.0))
    model = tenon.LanguageModel(config.parent)
    assert model.search["top_k"] == 7
    assert model.generate(prompt(5)) == GREEDY[:9]
    assert model.generate(prompt(5), max_new_tokens=7, batch_size=1) == GREEDY


def test_a_folder_loads_no_code(config):
    options = {"custom_ops_library": "library.so"}
    edit(config, lambda it: it["model"]["decoder"].update(session_options=options))
    with pytest.raises(tenon.Unsupported, match="custom_ops_library: Tenon loads no code"):
        tenon.LanguageModel(config.parent)


def test_a_free_head_size_comes_from_the_settings(config):
    graph = folders.llama()
    for past in graph.graph.input[2:]:
        past.type.tensor_type.shape.dim[3].dim_param = "kv_cache_dim"
    onnx.save(graph, config.parent / "model.onnx")
    assert tenon.LanguageModel(config.parent).generate(prompt(5), max_length=12) == GREEDY


def test_the_files_of_transformers_beside_a_subfolder(tmp_path):
    (tmp_path / "onnx").mkdir()
    (tmp_path / "config.json").write_text('{"n_positions": 20, "eos_token_id": 1}')
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [GREEDY[9]]}))
    with pytest.raises(tenon.NoSuchFile, match=r"no genai_config\.json and no \.onnx file"):
        tenon.LanguageModel(tmp_path)
    for name in ("model_q4", "model_fp16"):
        onnx.save(GRAPH, tmp_path / f"onnx/{name}.onnx")
    with pytest.raises(tenon.InvalidArgument, match=r"onnx/model_fp16\.onnx, onnx/model_q4\.onnx"):
        tenon.LanguageModel(tmp_path)

    model = tenon.LanguageModel(tmp_path / "onnx/model_q4.onnx")
    assert model.generate(prompt(5)) == GREEDY[:10]
    with pytest.raises(tenon.InvalidArgument, match=r"config\.json: n_positions"):
        model.generate(prompt(21))


def test_the_files_of_llm_export(tmp_path):
    onnx.save(GRAPH, tmp_path / "llm.onnx")
    (tmp_path / "llm_config.json").write_text('{"max_seq_len": 20, "attention_mask": "float"}')
    # One special token, one end token and one prefix token.
    (tmp_path / "tokenizer.txt").write_text(f"430 3\n1 1 1\n{GREEDY[5]} {GREEDY[9]} {GREEDY[6]}\n")
    model = tenon.LanguageModel(tmp_path)
    assert model.generate(prompt(5)) == GREEDY[:10]
    with pytest.raises(tenon.InvalidArgument, match=r"llm_config\.json: max_seq_len"):
        model.generate(prompt(21))
    (tmp_path / "llm_config.json").write_text('{"attention_mask": "glm2"}')
    with pytest.raises(tenon.Unsupported, match="attention_mask: only causal masks"):
        tenon.LanguageModel(tmp_path)


@pytest.mark.parametrize(
    ("keys", "inherits"),
    [
        ({}, True),
        ({"session_options": {}}, False),
        ({"session_options": {}, "inherit_session_options": True}, True),
    ],
)
def test_a_stage_with_options_of_its_own_inherits_only_if_it_says_so(tmp_path, keys, inherits):
    folder = folders.write_pipeline(tmp_path, {"all": GRAPH}, {"all": keys})
    wrong = {"tenon.verify_plans": "maybe"}
    edit(
        folder / "genai_config.json",
        lambda it: it["model"]["decoder"].update(session_options=wrong),
    )
    if inherits:
        with pytest.raises(tenon.Error, match="verify_plans"):
            tenon.LanguageModel(folder)
    else:
        assert tenon.LanguageModel(folder).generate(prompt(5), max_length=12) == GREEDY


def test_a_graph_without_a_cache_gets_the_whole_sequence(tmp_path):
    (tmp_path / "model.onnx").write_bytes(
        graphs.model("""
        sum (int32[batch, length] input_ids) => (float[batch, 5] logits)
        <int64[1] axis = {1}, int32 five = {5}, int32[5] tokens = {0, 1, 2, 3, 4}> {
          total = ReduceSum(input_ids, axis)
          next = Mod(total, five)
          chosen = Equal(next, tokens)
          logits = Cast<to = 1>(chosen)
        }""")
    )
    expected = [[1, 1, 2, 4, 3], [2, 4, 1, 2, 4]]
    assert tenon.LanguageModel(tmp_path).generate([[1], [2, 4]], max_length=5) == expected


def test_a_graph_that_is_no_decoder_says_what_it_lacks(tmp_path):
    (tmp_path / "model.onnx").write_bytes(graphs.RELU)
    with pytest.raises(tenon.InvalidGraph, match='has no output "logits"; it has y'):
        tenon.LanguageModel(tmp_path)
