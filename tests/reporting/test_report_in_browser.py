"""The report as Chromium lays it out."""

import numpy as np
import pytest

import bigsubspace as bs

MARKUP = "<b>$x$</b>"
SCRIPT = '"><img src=x onerror=alert(1)>'
# For each piece of text: its size, its lines, its contrast, and whether it can be reached.
MEASURE = r"""() => {
  document.querySelectorAll("details").forEach(each => each.open = true);
  const channels = color => color.match(/[\d.]+/g)
    .map((x, at) => color.startsWith("color(") && at < 3 ? 255 * x : Number(x));
  const behind = element => {
    const [r, g, b, alpha = 1] = channels(getComputedStyle(element).backgroundColor);
    const below = alpha < 1 ? behind(element.parentElement) : [0, 0, 0];
    return [r, g, b].map((x, at) => alpha * x + (1 - alpha) * below[at]);
  };
  const light = rgb => rgb.map(x => ((x / 255 + 0.055) / 1.055) ** 2.4)
    .reduce((sum, x, at) => sum + x * [0.2126, 0.7152, 0.0722][at], 0.05);
  const walker = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT);
  const texts = [];
  while (walker.nextNode()) {
    const node = walker.currentNode, element = node.parentElement, range = new Range();
    if (!node.data.trim()) continue;
    range.selectNode(node);
    const style = getComputedStyle(element), box = range.getBoundingClientRect();
    const lights = [channels(style.color), behind(element)].map(light);
    const lines = new Set([...range.getClientRects()].map(each => each.top)).size;
    texts.push({
      text: node.data.trim(), size: parseFloat(style.fontSize), lines,
      contrast: Math.max(...lights) / Math.min(...lights),
      is_cut: box.left < 0 || (box.right > innerWidth && !element.closest(".scroll")),
    });
  }
  const collisions = [...document.querySelectorAll(".x-tick + .x-tick")].filter(tick =>
    tick.previousElementSibling.getBoundingClientRect().right > tick.getBoundingClientRect().left);
  return {
    texts, collisions: collisions.length, width: document.documentElement.scrollWidth,
    paper: light(behind(document.body)),
    smallest: Math.min(...[...document.images].map(x => Math.max(x.width, x.height))),
    narrowest: Math.min(...[...document.querySelectorAll(".plot")].map(x => x.offsetWidth)),
  };
}"""


@pytest.fixture(scope="module")
def pages(make_images, one_lost_class, tmp_path_factory):
    """Reports of a few classes with long names after steps, and of 200 classes."""
    folder = tmp_path_factory.mktemp("pages")
    images, codes = make_images(4, 30, (12, 10), noise=150)
    labels = np.array([f"scans_of_the_hospital_{code}_archive_final_version" for code in codes])
    paths = np.array([f"a/very/long/way/down/the/folders/image_{row}.png" for row in range(120)])
    store = folder / "a_store_whose_name_is_longer_than_a_phone_is_wide.zarr"
    ds = bs.write_dataset(store, images, label=labels, path=paths)
    subspaces = {"pca": bs.PCA(preprocess="lighting"), "lda": "lda"}
    bs.report(bs.compare(ds.images, ds.label, subspaces=subspaces, cv=2), folder / "few.html")
    result, images, labels = one_lost_class
    bs.report(result, folder / "many.html", images=images, labels=labels)
    return folder


@pytest.mark.parametrize("name", ["few", "many"])
def test_it_can_be_read_on_a_phone_and_a_desk_in_light_and_dark(browser, pages, name):
    page = browser.new_page()
    page.goto((pages / f"{name}.html").as_uri())
    assert page.get_by_text("Confusion matrix").is_visible()
    assert not page.get_by_text("Chi-square plot").is_visible()
    for width in (390, 1280):
        for scheme in ("light", "dark"):
            page.set_viewport_size({"width": width, "height": 900})
            page.emulate_media(color_scheme=scheme)
            seen = page.evaluate(MEASURE)
            assert (seen["width"], seen["collisions"]) == (width, 0)
            assert (seen["paper"] < 0.1) == (scheme == "dark")
            assert seen["smallest"] >= 40
            assert seen["narrowest"] >= 200
            assert len(seen["texts"]) > 300
            for x in seen["texts"]:
                assert x["size"] >= 12, x
                assert x["contrast"] >= 4.5, x
                assert not x["is_cut"], x
                assert x["lines"] == 1 or len(x["text"]) / x["lines"] >= 4, x
    page.close()


def test_it_is_offline_and_text_stays_text(make_images, tmp_path, written, browser):
    images, codes = make_images(4, 30, (8, 6))
    labels = np.array([MARKUP, SCRIPT, "_猫", "two\nlines\x01"])[codes]
    paths = np.array([f"<script>alert({row})</script>.png" for row in range(120)])
    ds = bs.write_dataset(tmp_path / "<i>.zarr", images, label=labels, path=paths)
    rules = {f"<i>{MARKUP}": "centroid", "qda": "qda"}
    result = bs.compare(
        ds.images, ds.label, subspaces={MARKUP: "pca", "lda": "lda"}, classifiers=rules
    )
    source = written(result)

    page, events, requests = browser.new_page(), [], []
    for event in ("console", "pageerror", "dialog", "requestfailed"):
        page.on(event, lambda what: events.append(what))
    page.on("request", lambda request: requests.append(request.url))
    page.goto(url := (tmp_path / "report.html").as_uri())
    assert events == []
    assert [each for each in requests if not each.startswith("data:")] == [url]
    inside_text = "script, i, td *, th :not(span), span *, dd *, .answer *, b *, code *, h1 *"
    assert page.locator(inside_text).count() == 0
    assert page.locator(".answer").inner_text() == bs.summary(result).headline
    assert {MARKUP, SCRIPT, "_猫"} <= set(page.locator("td").all_text_contents())
    assert page.get_by_text("</script>.png").count() == 12
    loaded = page.evaluate("[...document.images].map(x => x.naturalWidth > 0)")
    assert loaded == [True] * len(source.pictures)
    assert {MARKUP, "_猫"} <= set(source.figure(f"Scores in {MARKUP}").texts("li"))
