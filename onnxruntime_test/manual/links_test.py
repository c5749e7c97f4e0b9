import re

import pytest

from onnxruntime_test.manual import pages

each_page = pytest.mark.parametrize("page", pages.PAGES, ids=lambda page: page.name)


@each_page
def test_links_lead_somewhere(page):
    for link in pages.links(page):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists(), link
        assert not anchor or anchor in pages.anchors(target), link


@each_page
def test_named_files_and_make_targets_exist(page):
    text = page.read_text()
    folders = "benchmarks|cmake|core|examples|include|onnxruntime_test|scripts|tools"
    for path in re.findall(rf"`((?:{folders})/[a-z_/.*]+)`", text):
        assert list(pages.ROOT.glob(path)), path
    rules = re.findall(r"^([a-z%-]+):", (pages.ROOT / "Makefile").read_text(), re.MULTILINE)
    for target in re.findall(r"(?:`|^)make ([a-z-]+)(?![\w/-])", text, re.MULTILINE):
        assert any(re.fullmatch(rule.replace("%", ".+"), target) for rule in rules), target


def test_the_readme_lists_every_page():
    readme, *others = pages.PAGES
    assert {f"docs/{page.name}" for page in others} <= set(pages.links(readme))
