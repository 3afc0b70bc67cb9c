import base64
import html
import pickle
import re
import shutil
from xml.etree import ElementTree

import fsspec
import numpy as np
import pytest

import bigsubspace as bs
from bigsubspace.engine.data.survey import Survey
from bigsubspace.errors import InputError, OutputExistsError

MARKUP = "<b>$x$</b>"
SCRIPT = '"><img src=x onerror=alert(1)>'
FROM_RESULT = {
    "Recognition rate against",
    "Confusion matrix",
    "Basis images",
    "Cumulative variance",
}
FROM_PIXELS = {"The most confident", "Mean images", "Reconstructions", "Scores in", "Chi-square"}
BY_CLASS = {"Decision regions"}


def figures_in(page):
    """The lines of text in each figure, by its title."""
    found = re.findall(r'<img src="data:image/svg\+xml;base64,([^"]+)" alt="([^"]+)"', page)
    trees = {html.unescape(alt): ElementTree.fromstring(base64.b64decode(x)) for x, alt in found}
    return {
        title: [text.text for text in tree.iterfind(".//{*}text")] for title, tree in trees.items()
    }


def kinds_in(page):
    titles = list(figures_in(page))
    kinds = FROM_RESULT | FROM_PIXELS | BY_CLASS
    return {kind for kind in kinds if any(title.startswith(kind) for title in titles)}


@pytest.fixture
def written(tmp_path):
    def write(result, **options):
        bs.report(result, tmp_path / "report.html", force=True, **options)
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return write


@pytest.fixture
def stored(make_images, tmp_path):
    images, codes = make_images(3, 40, (6, 5))
    paths = np.array([f"{row}.png" for row in range(120)])
    return bs.write_dataset(tmp_path / "d.zarr", images, kind=codes, path=paths, chunks=10)


def compare_quickly(*arguments, **options):
    return bs.compare(*arguments, **{"subspaces": "pca", "dimensions": [1, 2]} | options)


def test_in_a_browser_it_is_offline_and_text_stays_text(make_images, tmp_path, written, browser):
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
    assert page.locator("script, i, td *, th *, dd *, .answer *, b *").count() == 0
    assert page.locator("h1 + p").inner_text() == bs.summary(result).headline
    assert {MARKUP, SCRIPT} <= set(page.locator("td").all_inner_texts())
    assert page.get_by_text("</script>.png").count() == 12
    drawn = figures_in(source)
    assert page.evaluate("[...document.images].map(x => x.naturalWidth > 0)") == [True] * len(drawn)
    assert kinds_in(source) == FROM_RESULT | FROM_PIXELS | BY_CLASS

    page.goto(page.locator("img[alt^=Confusion]").get_attribute("src"))
    assert page.get_by_text(MARKUP, exact=True).count() == 2
    assert {MARKUP, "_猫"} <= set(drawn[f"Scores in {MARKUP}"])


def test_the_table_has_the_rates_of_fashion_mnist(fashion, written):
    train, labels, *test = fashion
    subspaces = {"pca": "pca", "lda": bs.LDA(shrinkage=0)}
    result = bs.compare(train, labels, test=tuple(test), subspaces=subspaces, dimensions=9)
    page = written(result, images=(train, test[0]), labels=(labels, test[1]))
    table = re.search("<table>.*?</table>", page, re.DOTALL)[0]
    rates = [float(rate) for rate in re.findall(r">([\d.]+) \(-", table)]
    assert rates == pytest.approx([65.45, 81.51, 74.82, 81.99], abs=0.021)
    assert "lda: r = 0<" in page
    assert "test row " in page
    assert kinds_in(page) == FROM_RESULT | FROM_PIXELS | BY_CLASS


def test_a_saved_result_finds_both_stores_and_reads_each_once(
    stored, tmp_path, written, chunks_read
):
    test = bs.write_dataset(tmp_path / "test.zarr", stored.isel(sample=slice(80, None)), chunks=10)
    result = compare_quickly(stored.images, stored.kind, test=(test.images, test.kind))
    bs.save_result(result, tmp_path / "result.zarr")
    chunks_read.clear()
    page = written(bs.open_result(tmp_path / "result.zarr"))
    expected = [("d.zarr", at) for at in range(12)] + [("test.zarr", at) for at in range(4)]
    assert sorted(chunks_read) == expected
    assert kinds_in(page) == FROM_RESULT | FROM_PIXELS | BY_CLASS
    best = bs.best_points(result).iloc[0]
    rows = result.mistake_row.loc[best.subspace, best.classifier, best.dimension].values
    assert re.findall(r"<td>(\d+)\.png", page) == [str(row - 120 + 80) for row in rows[rows >= 0]]


def test_what_the_pass_brings_back_does_not_grow(make_images, written, monkeypatch):
    sizes, over = [], Survey.over

    def weighing(survey, table):
        sizes.append(len(pickle.dumps(found := over(survey, table))))
        return found

    monkeypatch.setattr(Survey, "over", weighing)
    for each in (2_500, 50_000):
        images, labels = make_images(2, each, (4, 4))
        written(compare_quickly(images, labels, cv=2), images=images, labels=labels)
    assert sizes[1] == pytest.approx(sizes[0], rel=0.01)


def test_on_a_cluster_the_workers_read_the_pixels(stored, written, client, chunks_read, tmp_path):
    result = compare_quickly(stored.images, stored.kind)
    with bs.checkpoint(tmp_path / "progress"):
        first, resumed = written(result), written(result)
    assert chunks_read == []
    assert kinds_in(first) == FROM_RESULT | FROM_PIXELS | BY_CLASS
    assert resumed == first


@pytest.mark.parametrize("fate", ["have changed", "cannot be opened", "whole store"])
def test_without_the_same_store_it_leaves_figures_out_and_says_so(stored, tmp_path, written, fate):
    images = 255 - stored.images if fate == "whole store" else stored.images
    result = compare_quickly(images, stored.kind)
    if fate == "have changed":
        bs.write_dataset(tmp_path / "d.zarr", stored.isel(sample=slice(None, None, -1)), force=True)
    if fate == "cannot be opened":
        shutil.rmtree(tmp_path / "d.zarr")
    page = written(result)
    assert kinds_in(page) == FROM_RESULT
    assert fate in re.search('<p class="omission">(.*)</p>', page)[1]


@pytest.mark.parametrize("home", ["memory", "another store"])
def test_without_labels_it_shows_what_needs_none(stored, tmp_path, written, home):
    labels = np.arange(120) % 2
    if home == "another store":
        labels = bs.write_dataset(tmp_path / "other.zarr", stored.images, kind=labels).kind
    page = written(compare_quickly(stored.images, labels))
    assert kinds_in(page) == FROM_RESULT | FROM_PIXELS
    assert figures_in(page)["Mean images"] == ["(all)"]
    assert "labels=" in page


def test_flat_rows_in_leave_one_out(make_images, written):
    rows, labels = make_images(2, 15, (7,))
    page = written(bs.compare(rows, labels, cv="loo"), images=rows, labels=labels)
    assert "no height and width" in page
    assert "those of all the images" in page
    assert not kinds_in(page) & {"Basis images", "Mean images", "Reconstructions"}


def test_5000_classes_with_a_pairing_that_is_never_defined(make_images, written):
    images, labels = make_images(5000, 2, (4, 4), noise=3)
    page = written(compare_quickly(images, labels, cv=2), images=images, labels=labels)
    assert "The one pairing scored is pca + centroid" in page
    assert "has 1 training sample(s)" in page
    assert "4,990 more" in figures_in(page)["Scores in pca"]
    assert len(page) < 2_000_000


@pytest.mark.parametrize("subspace", ["pca", "lda"])
def test_a_result_with_nothing_defined(make_images, written, subspace):
    images, labels = make_images(5, 2, (4, 4))
    result = compare_quickly(images, labels, subspaces=subspace, classifiers="qda", cv=2)
    page = written(result, images=images, labels=labels)
    assert "No pairing could be scored" in page
    assert "Mean images" in kinds_in(page)


def test_a_result_with_no_mistakes_on_identical_images(make_images, written, new_ax):
    images, labels = make_images(3, 6, (4, 4), noise=0)
    result = bs.compare(images, labels, cv=2)
    assert "100.00% of 18" in written(result, images=images, labels=labels)
    assert "No test image" in bs.plot.mistakes(result, images, ax=new_ax()).texts[0].get_text()


def test_it_goes_to_a_url_replaces_only_by_force_and_holds_no_secret(stored, tmp_path):
    result = compare_quickly(stored.images.values, stored.kind.values)
    result.attrs["stores"] = ["s3://key:SECRET@bucket/d.zarr?token=SECRET"]
    url = f"memory://{tmp_path.name}/report.html"
    bs.report(result, url)
    with fsspec.open(url, "rt", encoding="utf-8") as file:
        page = file.read()
    assert "<dd>s3://bucket/d.zarr</dd>" in page
    with pytest.raises(OutputExistsError, match="force"):
        bs.report(result, url)


def test_other_images_or_labels_than_were_compared_are_refused(stored, tmp_path):
    result, path = compare_quickly(stored.images, stored.kind), tmp_path / "report.html"
    for options, message in [
        ({"images": stored.images[:50]}, "120 x 6 x 5, and these are 50 x 6 x 5"),
        ({"labels": np.arange(120) % 2}, "not those that were compared"),
        ({"labels": np.roll(stored.kind.values, 1)}, "not those that were compared"),
        ({"paths": ["one.png"]}, "120 images and 1 paths"),
    ]:
        with pytest.raises(InputError, match=message):
            bs.report(result, path, **options)
    assert not path.exists()
