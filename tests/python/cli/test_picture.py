"""`rabbet plan --html`, as a browser shows it."""

import json
import subprocess
from html.parser import HTMLParser

import pytest
from support.needs import need_tool
from support.onnx_builder import Graph

NAME = '</script><img src=x onerror="document.body.remove()"> & {0}'

# Points at the middle of each sub-tensor, and leaves what the page shows in its title.
PROBE = """<script>
document.title = JSON.stringify([...document.querySelectorAll(".written")].map(part => {
  const box = part.getBoundingClientRect();
  const at = { clientX: box.x + box.width / 2, clientY: box.y + box.height / 2, bubbles: true };
  document.elementFromPoint(at.clientX, at.clientY).dispatchEvent(new MouseEvent("mousemove", at));
  const tip = document.getElementById("tip");
  return tip.hidden ? "" : tip.textContent;
}));
</script>"""


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.elements, self.title = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        if self.elements and self.elements[-1][0] == "title":
            self.title += data

    def boxes(self, kind):
        return [
            {key: float(found[key]) for key in ("x", "y", "width", "height")}
            for _, found in self.elements
            if found.get("class") == kind
        ]


@pytest.fixture(scope="module")
def drawn(cli, tmp_path_factory):
    """The page and the plan of two convolutions that write into one Concat."""
    g = Graph()
    x = g.Conv(g.input("x", [1, 16, 8, 8]), g.weight(16, 16, 3, 3), pads=[1] * 4)
    left = g.Conv(x, g.weight(16, 16, 1, 1), name=NAME)
    right = g.Conv(x, g.weight(48, 16, 3, 3), pads=[1] * 4, name="right")
    folder = tmp_path_factory.mktemp("picture")
    # A window over all rows, so that the Concat exists whole.
    model = g.build(g.Conv(g.Concat(left, right, axis=1), g.weight(4, 64, 8, 8)))
    (folder / "model.onnx").write_bytes(model)
    plan = cli("plan", folder / "model.onnx", "--json", "--html", folder / "plan.html").stdout
    return (folder / "plan.html").read_text(), json.loads(plan)


def test_buffers_are_drawn_by_step_and_address(drawn):
    text, plan = drawn
    page = Page(text)
    (peak,) = page.boxes("peak")  # One step wide, and as high as the arena.
    left, scale = page.boxes("step")[0]["x"], peak["height"] / plan["arena_bytes"]
    assert plan["buffers"]
    for box, buffer in zip(page.boxes("buffer"), plan["buffers"], strict=True):
        expected = {
            "x": left + buffer["first"] * peak["width"],
            "width": (buffer["last"] - buffer["first"] + 1) * peak["width"],
            "y": peak["y"] + peak["height"] - scale * (buffer["offset"] + buffer["size"]),
            "height": scale * buffer["size"],
        }
        assert box == pytest.approx(expected, abs=0.1)


def test_sub_tensors_divide_their_parent(drawn):
    page = Page(drawn[0])
    parent = max(page.boxes("buffer"), key=lambda box: box["height"])
    upper, lower = sorted(page.boxes("written"), key=lambda box: box["y"])
    edges = [upper["y"], upper["y"] + upper["height"], lower["y"], lower["y"] + lower["height"]]
    expected = [parent["y"] + share * parent["height"] for share in (0, 0.75, 0.75, 1)]
    assert edges == pytest.approx(expected, abs=0.1)


def test_the_page_loads_nothing_and_names_stay_text(drawn):
    elements = Page(drawn[0]).elements
    assert not [tag for tag, found in elements if found.keys() & {"src", "href"}]
    assert any(NAME in found.get("data-tip", "") for _, found in elements)


@pytest.mark.all_only
def test_pointing_shows_source_nodes(drawn, tmp_path):
    need_tool("chromium")
    (tmp_path / "plan.html").write_text(drawn[0] + PROBE)
    browser = ["chromium", "--headless", "--no-sandbox", "--window-size=1400,900"]
    offline = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    page = [f"--user-data-dir={tmp_path}/profile", "--dump-dom", (tmp_path / "plan.html").as_uri()]
    dom = subprocess.check_output(browser + offline + page, text=True, timeout=120)
    tips = json.loads(Page(dom).title)
    assert sorted((NAME in tip, "right" in tip) for tip in tips) == [(False, True), (True, False)]
