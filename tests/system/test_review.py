"""The review page in a real browser."""

import csv

import pytest
from support import draw_domain, rearranged, run_stages

from induda.data.survey import survey
from induda.review.reading import read_labels

HOSTILE = '=<img src=x onerror="document.title=1"><!--<script>é, x'


@pytest.mark.parametrize("count", [2, 65])
def test_labels_by_click_and_key_outlast_a_reload_and_are_saved(browser, tmp_path, count):
    classes = [HOSTILE, *(f"kind {n}" for n in range(1, count))]
    source = draw_domain(tmp_path / "source", 0, classes, 4)
    drawn = draw_domain(tmp_path / "drawn", 1, classes, 8 if count == 2 else 1)
    target = rearranged(drawn, tmp_path / "target", lambda c, f: f'+<b>"{f}')
    (tmp_path / "earlier.csv").write_text('path,label\n"+<b>""1-0.png",kind 1')
    run = run_stages(
        tmp_path / "run", source, target, report=True, labels=f"{tmp_path}/earlier.csv"
    )
    with (run / "out/review.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    paths = [row["path"][1:] for row in rows]

    page, events = browser.new_page(), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", lambda error: events.append(str(error)))
    page.goto((run / "out/review.html").as_uri())
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator("#classes b").all_inner_texts()[0] == HOSTILE
    assert page.locator("#classes img").count() >= 3 * count
    assert page.locator("#path").inner_text() == paths[0]
    assert page.locator("#picture").bounding_box()["width"] > 300

    page.locator("#classes button").first.click()
    page.keyboard.press("Enter")  # agrees with the suggestion
    page.keyboard.type("2" if count == 2 else "Kind 1\n")
    page.keyboard.press("ArrowRight")
    page.keyboard.press("ArrowDown")
    page.reload()
    assert page.locator("#path").inner_text() == paths[5]
    page.keyboard.press("ArrowLeft")
    assert page.locator("#none").get_attribute("aria-pressed") == "true"
    page.keyboard.press("ArrowRight")
    page.locator("#steps button").last.click()
    assert "suggests" not in page.locator("#hint").inner_text()
    page.keyboard.press("Enter")  # an audit image has nothing to agree with
    page.locator("#classes button", has_text="kind 1").first.click()
    assert page.locator("#end").is_visible()
    with page.expect_download() as saved:
        page.click("#save")
    saved.value.save_as(tmp_path / "labels.csv")

    labels = read_labels(tmp_path / "labels.csv", *survey(str(source), str(target)))
    assert {x.path: (x.purpose, x.name) for x in labels} == {
        paths[0]: ("teach", HOSTILE),
        paths[1]: ("teach", rows[1]["suggestion"].removeprefix("'")),
        paths[2]: ("teach", "kind 1"),
        paths[4]: ("teach", None),
        paths[-2]: ("audit", "kind 1"),
        '+<b>"1-0.png': ("teach", "kind 1"),
    }
    assert {event for event in events if not event.startswith(("data:", "blob:"))} == {page.url}
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
