"""Text in and out, and tenon-chat."""

import dataclasses
import json
import re
import subprocess
import sys

import pytest

import tenon
from onnxruntime_test.python import folders

tokenizers = pytest.importorskip("tokenizers")

END = "<|end|>"
SIZES = dataclasses.replace(folders.TINY, vocabulary=257, positions=128)
TEMPLATE = """{% for message in messages %}
{{ message.role[0] }}:{% generation %}{{ message.content }}{% endgeneration %}{{ eos_token }}
{%- endfor %}
{% if add_generation_prompt %}a:{% endif %}"""
CONTROLS = r"[\x00-\x08\x0b-\x1f\x7f-\x9f]"


@pytest.fixture
def folder(tmp_path):
    folders.write_tokenizer(tmp_path, END)
    config = {"eos_token": {"content": END}, "chat_template": TEMPLATE}
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    return folders.write(tmp_path, {"model": folders.llama(SIZES)}, SIZES)


def chat(folder, *flags, lines=""):
    command = [sys.executable, "-m", "tenon._chat", str(folder), "--max-new-tokens", "8", *flags]
    return subprocess.run(command, input=lines, capture_output=True, text=True, timeout=60)


def answer(folder, text):
    return tenon.LanguageModel(folder).generate(text, max_new_tokens=8, eos_token_id=256)[
        len(text) :
    ]


def test_text_gives_the_text_of_the_ids(folder):
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokenizer.no_truncation()
    model = tenon.LanguageModel(folder)
    for text in ("Größe {{ 1 }}", "日本"):
        ids = model.generate(tokenizer.encode(text).ids, max_length=60)
        assert model.generate(text, max_length=60) == tokenizer.decode(ids)
        assert model.generate([text, ids[:3]], max_length=60)[0] == tokenizer.decode(ids)
        pieces = list(model.stream(text, max_length=60))
        assert len(pieces) > 5
        assert text + "".join(pieces) == tokenizer.decode(ids)


def test_text_needs_a_tokenizer(folder):
    with pytest.raises(tenon.InvalidArgument, match="not valid Unicode"):
        tenon.LanguageModel(folder).generate("\ud800")
    (folder / "tokenizer.json").write_text("{")
    with pytest.raises(tenon.InvalidGraph, match=r"tokenizer\.json: "):
        tenon.LanguageModel(folder).generate("a")
    (folder / "tokenizer.json").unlink()
    with pytest.raises(
        tenon.NoSuchFile, match=r"tokenizer\.json, so this model takes only token ids"
    ):
        tenon.LanguageModel(folder).generate("a")


def test_a_chat_remembers_until_it_is_reset(folder):
    opening = f"s:Be brief{END}u:{{{{ 7 }}}}{END}a:"
    first = answer(folder, opening)
    second = answer(folder, f"{opening}{first}{END}u:And?{END}a:")
    lines = "{{ 7 }}\n\nAnd?\n/reset\n{{ 7 }}\n/quit\nunread\n"
    result = chat(folder, "--system", "Be brief", lines=lines)
    assert result.stdout == re.sub(CONTROLS, "", f"{first}\n{second}\n{first}\n")
    figures = re.findall(r"\[prompt: (\d+) tokens, .* tokens/s; memory: .* MiB\]", result.stderr)
    assert len(figures) == 3
    assert result.returncode == 0


def test_a_message_that_does_not_fit_is_left_out(folder):
    result = chat(folder, lines=f"{'x' * 200}\nHi\n")
    assert "past the context of 128" in result.stderr
    assert result.stdout == re.sub(CONTROLS, "", answer(folder, f"u:Hi{END}a:")) + "\n"
    assert result.returncode == 1


def test_without_a_template_the_message_is_continued(folder):
    (folder / "tokenizer_config.json").write_text(json.dumps({"eos_token": END}))
    assert (
        chat(folder, "--prompt", "Hi").stdout == re.sub(CONTROLS, "", answer(folder, "Hi")) + "\n"
    )


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ messages.__class__.__mro__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{{ raise_exception('No system role') }}", "No system role"),
        ("{% if %}", "Expected an expression"),
    ],
)
def test_a_template_runs_in_the_sandbox(folder, template, message):
    (folder / "chat_template.jinja").write_text(template)
    result = chat(folder, "--prompt", "Hi")
    assert re.fullmatch(rf"tenon-chat: .*chat_template\.jinja: .*{message}.*\n", result.stderr)
    assert result.returncode == 1
