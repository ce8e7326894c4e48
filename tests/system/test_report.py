"""The report in a real browser."""

import pytest
from support import draw_domain, metrics_of, rearranged, run_stages

HOSTILE = '<img src=x onerror="document.title=1"><b>x'


@pytest.mark.parametrize(("count", "labelled"), [(2, True), (31, False), (65, True)])
def test_the_report_is_whole_offline_and_keeps_names_as_text(browser, tmp_path, count, labelled):
    classes = [HOSTILE, *(f"a rather long name for class {n}" for n in range(1, count))]
    source = draw_domain(tmp_path / "source", 0, classes, 21 if count == 2 else 4)
    (source / HOSTILE / "<b>broken.png").write_bytes(b"")
    target = draw_domain(tmp_path / "target", 1, classes, 4)
    if not labelled:
        target = rearranged(target, tmp_path / "flat", lambda c, f: f"<b>{f}")
    run = run_stages(tmp_path / "run", source, target, report=True)

    page, events = browser.new_page(), []
    page.on("request", lambda request: events.append(request.url))
    page.on("console", lambda message: events.append(message.text))
    page.goto((run / "out/report.html").as_uri())
    assert [event for event in events if not event.startswith("data:")] == [page.url]
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.locator("#classes tbody tr").count() == count
    assert page.locator("#classes .name").first.inner_text() == HOSTILE
    assert "<b>broken.png" in page.locator("#notes").inner_text()
    for section in (
        "#verdict",
        "#thresholds td",
        "#doubtful img",
        "#embedding path",
        "#grad-cam img",
        "#rounds svg",
        "#masks img",
    ):
        assert page.locator(section).first.is_visible()
    assert page.locator("#legend span").count() == count
    assert ("95% interval" in page.locator("#how-accurate").inner_text()) == labelled
    assert page.locator("#confusion").count() == labelled
    if labelled:
        assert page.locator("#accuracy").inner_text() == f"{metrics_of(run)['accuracy']:.1%}"
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
