"""The page of `tenon plan --html`, in a real browser."""

import json
import re
import time

import pytest
from onnx import helper
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from onnxruntime_test.stress import cases
from onnxruntime_test.tools.conftest import launcher
from scripts.picture_of_plan import open_browser

DATA = re.compile(r'(?<=type="application/json">)[^<]*')

# How many of a canvas's pixels have a colour of the style sheet, and the middle one of them.
FIND_COLOUR = """
const [canvas, name] = arguments;
const hex = getComputedStyle(canvas).getPropertyValue(name);
const wanted = [1, 3, 5].map((at) => parseInt(hex.slice(at, at + 2), 16)).concat(255);
const {data} = canvas.getContext('2d').getImageData(0, 0, canvas.width, canvas.height);
const found = [];
for (let at = 0; at < data.length; at += 4) {
  if (wanted.every((value, channel) => data[at + channel] === value)) found.push(at / 4);
}
const columns = found.map((at) => at % canvas.width).sort((a, b) => a - b);
const middle = found.length >> 1;
return [found.length, columns[middle], Math.floor(found[middle] / canvas.width)];
"""


def network(names=("wide", "soft", "narrow", "scaled", "last")):
    """Six steps that nothing fuses. The first two make [n, 1024] tensors, and the rest [n, 256]."""
    values = ["x", *names, "y"]
    layers = [("MatMul", "w0"), ("Softmax",), ("MatMul", "w1"), ("Softmax",), ("MatMul", "w2")]
    nodes = [
        helper.make_node(op, [values[i], *weight], [values[i + 1]], f"make_{values[i + 1]}")
        for i, (op, *weight) in enumerate([*layers, ("Softmax",)])
    ]
    shapes = {"w0": (64, 1024), "w1": (1024, 256), "w2": (256, 256)}
    weights = {name: cases.noise(*shape) for name, shape in shapes.items()}
    inputs, outputs = [cases.declare("x", ["n", 64])], [cases.declare("y", ["n", 256])]
    return cases.make_model(nodes, inputs, outputs, weights).SerializeToString()


class Page:
    """A page that is open in the browser."""

    def __init__(self, browser, path):
        self.browser = browser
        self.source = path.read_text()
        self.data = json.loads(DATA.search(self.source)[0])
        browser.get(path.as_uri())

    def all(self, selector):
        return self.browser.find_elements("css selector", selector)

    def one(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        script = "return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)"
        return self.browser.execute_script(script, selector)

    def figure(self, name):
        return int(self.one(f"#{name} data").get_attribute("value"))

    def steps_in_view(self):
        return tuple(int(self.one(end).get_property("value")) for end in ("#from", "#to"))

    def colour_of(self, op):
        """The number of pixels in the legend's colour for `op`, and where one of them is."""
        series = f"--series-{self.texts('#legend button').index(op)}"
        count, *point = self.browser.execute_script(FIND_COLOUR, self.one("canvas"), series)
        return count, point

    def area_of(self, op):
        return self.colour_of(op)[0]

    def pointer_at(self, x, y):
        canvas = self.one("canvas")
        x, y = x - canvas.size["width"] // 2, y - canvas.size["height"] // 2
        return ActionChains(self.browser, duration=0).move_to_element_with_offset(canvas, x, y)

    def hover_over(self, op):
        """The tooltip's heading and facts. Only one buffer made by `op` may be in colour."""
        self.pointer_at(*self.colour_of(op)[1]).perform()
        assert self.one("#tooltip").is_displayed()
        facts = zip(self.texts("#tooltip dt"), self.texts("#tooltip dd"), strict=True)
        return self.texts("#tooltip strong")[0], dict(facts)

    def type_in(self, selector, text):
        self.one(selector).send_keys(Keys.CONTROL, "a")
        self.one(selector).send_keys(Keys.BACKSPACE, text)


@pytest.fixture(scope="module")
def browser():
    with open_browser(1200, console=True) as browser:
        yield browser


@pytest.fixture(autouse=True)
def quiet_console(browser):
    """Fails a test whose page logs or throws anything."""
    heard = []
    console = browser.script.add_console_message_handler(lambda entry: heard.append(entry.text))
    errors = browser.script.add_javascript_error_handler(lambda entry: heard.append(entry.text))
    yield
    # This proves that the handlers work, and waits for what the page said before.
    browser.execute_script("console.log('end')")
    WebDriverWait(browser, 10, poll_frequency=0.02).until(lambda _: "end" in heard)
    browser.script.remove_console_message_handler(console)
    browser.script.remove_javascript_error_handler(errors)
    assert heard == ["end"]


@pytest.fixture
def plan(tmp_path):
    """Runs `tenon plan` on a serialized model."""

    def run(model, *flags):
        (tmp_path / "model.onnx").write_bytes(model)
        return launcher("tenon", tmp_path)("plan", "model.onnx", "--dim", "n=4", *flags).stdout

    return run


@pytest.fixture
def open_model(browser, plan, tmp_path):
    def open_page(model):
        plan(model, "--html", "plan.html")
        return Page(browser, tmp_path / "plan.html")

    return open_page


@pytest.fixture
def page(open_model):
    return open_model(network())


@pytest.fixture
def open_map(page, tmp_path):
    """Opens the page with other data, for maps that no small model on a CPU gives."""

    def open_page(steps=(), buffers=(), arenas=()):
        data = json.dumps({**page.data, "steps": steps, "buffers": buffers, "arenas": arenas})
        (tmp_path / "map.html").write_text(DATA.sub(lambda _: data, page.source))
        return Page(page.browser, tmp_path / "map.html")

    return open_page


def test_figures_agree_with_the_report(page, plan):
    report = json.loads(plan(network(), "--json"))
    assert page.figure("weights") == report["weight_bytes"]
    assert page.figure("arena") == report["arena_bytes"]
    assert page.figure("lower-bound") == report["lower_bound_bytes"]
    assert page.figure("outputs") == report["output_bytes"] == 4 * 256 * 4
    assert page.figure("dynamic") == 0
    ratio = report["arena_bytes"] / report["lower_bound_bytes"]
    assert float(page.one("#ratio .value").text) == pytest.approx(ratio, abs=0.001)


def test_follows_a_dark_theme(page, tmp_path):
    def brightness(page):
        return int(re.search(r"\d+", page.one("body").value_of_css_property("background-color"))[0])

    with open_browser(1200, dark=True) as browser:
        dark = Page(browser, tmp_path / "plan.html")
        assert brightness(dark) < 128 < brightness(page)
        assert dark.area_of("MatMul") > 1000


def test_draws_each_operator(page):
    assert sorted(page.texts("#legend button")) == ["MatMul", "Softmax"]
    assert page.area_of("MatMul") > 1000
    assert page.area_of("Softmax") > 1000


def test_names_the_peak_and_what_is_alive_there(page):
    live = page.data["arenas"][0]["live"]
    peak = live.index(max(live))
    name, op = page.data["steps"][peak]
    assert page.one(".peak").text.endswith(f"at step {peak}: {op} {name}")
    alive = [
        row[0] for row in page.data["buffers"] if row[2] == "arena" and row[6] <= peak <= row[7]
    ]
    assert sorted(page.texts(".alive td:first-child")) == sorted(alive)


def test_lists_the_largest_tensors_first(page):
    names = page.texts("#largest td:first-child")
    assert names.index("wide") < names.index("narrow")
    Select(page.one("#largest-kind")).select_by_value("Weights")
    assert [size[-3:] for size in page.texts("#largest td:last-child")] == ["MiB", "KiB", "KiB"]


def test_hover_describes_a_buffer(page):
    page.type_in("#search", "make_soft")
    name, facts = page.hover_over("Softmax")
    assert name == "soft"
    offset = next(row[4] for row in page.data["buffers"] if row[0] == "soft")
    assert f"{offset:,} bytes" in facts.pop("Offset")
    assert facts == {
        "Type": "float[4,1024]",
        "Size": "16 KiB (16,384 bytes)",
        "Memory": "host, arena",
        "Steps": "1\N{EN DASH}2",
        "Made by": "Softmax make_soft",
    }
    ActionChains(page.browser, duration=0).move_to_element(page.one("h1")).perform()
    assert not page.one("#tooltip").is_displayed()


def test_search_highlights_matches(page):
    before = page.area_of("MatMul")
    page.type_in("#search", "SCALED")
    assert page.one("#matches").text == "1 match"
    assert page.texts("#largest td:first-child") == ["scaled"]
    assert page.area_of("MatMul") == 0 < page.area_of("Softmax")

    page.one("#legend").find_element("xpath", "button[.='MatMul']").click()
    assert page.area_of("Softmax") == 0 < page.area_of("MatMul")

    for query in ("(.*", "op:Mul"):
        page.type_in("#search", query)
        assert page.one("#matches").text == "0 matches"
    page.type_in("#search", "")
    assert page.area_of("MatMul") == before


def test_zooms_and_pans(page):
    last = len(page.data["steps"]) - 1
    before = page.area_of("Softmax")
    width = page.one("canvas").size["width"]
    page.pointer_at(width - 10, 200).click_and_hold().move_by_offset(-250, 0).release().perform()
    assert page.steps_in_view() == (last - 1, last)
    assert page.area_of("Softmax") != before

    page.one(".plot").send_keys(Keys.ARROW_LEFT)
    assert page.steps_in_view() == (last - 2, last - 1)
    page.type_in("#to", "99" + Keys.ENTER)
    assert page.steps_in_view() == (last - 2, last)
    page.one("#reset").click()
    assert page.steps_in_view() == (0, last)
    assert page.area_of("Softmax") == before


def test_hostile_names_stay_text(open_model):
    markup = "</script><img src=x onerror=console.log(1)>"
    quotes = "<!--<script>\"'`${x}&lt;\\{{data}}"
    model = network([markup, quotes, "a\u2028b\u202ec", "bad_byte_?", "long" * 50_000])
    page = open_model(model.replace(b"bad_byte_?", b"bad_byte_\xff"))
    names = page.texts("#largest td:first-child")
    assert {markup, quotes, "a\ufffdb\ufffdc", "bad_byte_\ufffd"} <= set(names)
    assert max(map(len, names)) <= 100
    page.type_in("#search", "<!--")
    assert page.hover_over("Softmax")[0] == quotes
    assert not page.all("img")
    assert len(page.all("script")) == 2
    root = page.one("html")
    assert root.get_property("scrollWidth") == root.get_property("clientWidth")


def test_refers_to_nothing_outside(page):
    assert not re.search(r"https?:|url\(|@import|\bimport\b|\bfetch\(", page.source)
    assert not page.all("[src], [href], [action]")
    assert "default-src 'none'" in page.one("meta[http-equiv]").get_attribute("content")
    assert page.browser.execute_script("return performance.getEntriesByType('resource')") == []


def test_an_empty_map(open_map):
    page = open_map()
    assert page.one("#no-arena").is_displayed()
    assert page.figure("arena") == page.figure("lower-bound") == 0
    assert "NaN" not in page.one("body").text
    page.type_in("#search", "x")
    assert page.one("#matches").text == "0 matches"


def test_two_arenas_and_dynamic_buffers(open_map):
    page = open_map(
        steps=[["up", "__proto__"], ["find", "NonZero"], ["down", "Copy"]],
        buffers=[
            ["staged", "int8[64]", "arena", "pinned", 0, 64, 0, 0],
            ["copy", "int8[256]", "arena", "device", 256, 256, 1, 2],
            ["early", "int8[10]", "dynamic", "host", 0, 10, 0, 1],
            ["between", "int8[5]", "dynamic", "host", 0, 5, 1, 1],
            ["late", "int8[12]", "dynamic", "host", 0, 12, 2, 2],
        ],
        arenas=[
            {"location": "pinned", "size": 64, "live": [64, 0, 0]},
            {"location": "device", "size": 512, "live": [0, 256, 256]},
        ],
    )
    assert page.texts(".chart h2") == ["pinned arena, 64 B", "device arena, 512 B"]
    assert page.texts(".alive td:first-child") == ["staged", "copy"]
    assert [page.figure(name) for name in ("arena", "lower-bound", "dynamic")] == [576, 320, 15]


def test_thirty_thousand_buffers(open_map):
    count, size, lifetime = 30_000, 4096, 50
    page = open_map(
        steps=[[f"step{i}", f"Op{i % 15}"] for i in range(count)],
        buffers=[
            [
                f"t{i}",
                "",
                "arena",
                "host",
                i % lifetime * size,
                size,
                i,
                min(i + lifetime, count) - 1,
            ]
            for i in range(count)
        ],
        arenas=[
            {
                "location": "host",
                "size": lifetime * size,
                "live": [min(i + 1, lifetime) * size for i in range(count)],
            }
        ],
    )
    assert page.texts("#legend button")[-1] == "Others"
    start = time.monotonic()
    page.type_in("#search", "t12345")
    assert page.one("#matches").text == "1 match"
    page.one("#largest td").click()
    assert page.steps_in_view() == (12345 - 6, 12345 + lifetime + 5)
    assert time.monotonic() - start < 10  # Far more than it takes, but not if it were quadratic.
    assert page.hover_over("Op0")[0] == "t12345"
