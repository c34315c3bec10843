"""The site in Chromium, opened from its folder."""

import pytest
from runs_by_hand import HOSTILE

from rlzoo.board.folder import published_folder
from rlzoo.board.site.content import slug
from rlzoo.files.text import printable

PATIENCE = 120_000
CONTRAST = """() => {
  const light = colour => colour.match(/[\\d.]+/g).slice(0, 3).map(v => v / 255)
    .map(v => v <= .04045 ? v / 12.92 : ((v + .055) / 1.055) ** 2.4)
    .reduce((sum, v, i) => sum + v * [.2126, .7152, .0722][i], .05);
  const own = e => getComputedStyle(e).backgroundColor;
  const behind = e => own(e) === "rgba(0, 0, 0, 0)" ? behind(e.parentElement) : own(e);
  const ratios = [...document.querySelectorAll("body :is(a, p, small, td, th, .tag)")]
    .map(e => light(getComputedStyle(e).color) / light(behind(e)));
  return [Math.min(...ratios.map(r => Math.max(r, 1 / r))), light(behind(document.body))];
}"""


@pytest.fixture(scope="module")
def tab(browser):
    page = browser.new_page()
    page.set_default_timeout(PATIENCE)
    return page


@pytest.fixture
def visit(tab, site):
    """Fails the test on a script's error, a dialog, or a request for anything outside the folder."""
    faults = []
    watchers = {
        "pageerror": lambda error: faults.append(error),
        "dialog": lambda dialog: (faults.append(dialog.message), dialog.dismiss()),
        # Leaving a page aborts the lazy images that it is still loading. A missing file fails otherwise.
        "requestfailed": lambda request: request.failure == "net::ERR_ABORTED" or faults.append(request.url),
        "request": lambda request: request.url.startswith(site.as_uri()) or faults.append(request.url),
    }
    for event, watcher in watchers.items():
        tab.on(event, watcher)

    def go(address, width=1280, height=800, scheme="light"):
        tab.set_viewport_size({"width": width, "height": height})
        tab.emulate_media(color_scheme=scheme)
        tab.goto("about:blank")
        tab.goto(f"{site.as_uri()}/{address}")
        return tab

    yield go
    for event, watcher in watchers.items():
        tab.remove_listener(event, watcher)
    assert faults == []


def names(page):
    return page.locator(".board tbody tr:visible th a").all_text_contents()


def test_no_page_is_wider_than_a_phone(visit, site):
    others = [path.stem for path in site.glob("pages/*.html") if not path.stem.startswith(("algorithm-", "track-"))]
    for name in ("../index", "track-async", "algorithm-gspo", f"algorithm-{slug(HOSTILE)}", *others):
        assert visit(f"pages/{name}.html", 360).evaluate("document.documentElement.scrollWidth") <= 360, name


@pytest.mark.parametrize(("width", "hints"), [(360, 1), (1280, 0)])
def test_a_board_that_is_cut_says_so_and_keeps_its_header(visit, width, hints):
    page = visit("index.html", width, 300)
    page.locator(".board tbody tr").last.evaluate("row => row.scrollIntoView({block: 'end'})")
    assert page.locator(".board thead th").first.bounding_box()["y"] >= 0
    assert page.locator(".wider:visible").count() == hints


def test_a_phone_splits_no_word_of_a_head_to_head(visit):
    lines = """cell => {
      const range = document.createRange();
      range.selectNodeContents(cell);
      return range.getClientRects().length;
    }"""
    assert visit("pages/compare.html", 360).get_by_role("columnheader", name="Difference").evaluate(lines) == 1


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_text_stands_out_in_both_schemes(scheme, visit):
    least, background = visit("index.html", scheme=scheme).evaluate(CONTRAST)
    assert least >= 4.5
    assert (background < 0.5) == (scheme == "dark")


def test_the_keyboard_sorts_explains_and_follows_a_link(visit):
    page = visit("index.html")
    page.keyboard.press("Tab")
    assert page.evaluate("document.activeElement.className") == "skip"
    page.locator("th button", has_text="async").press("Enter")
    assert names(page)[-1] == "grpo"
    page.locator(".term", has_text="entropy stability").first.press("Enter")
    assert "entropy" in page.locator(":popover-open").inner_text()
    page.keyboard.press("Escape")
    assert page.locator(":popover-open").count() == 0
    page.locator(".board").get_by_role("link", name="tis", exact=True).press("Enter")
    page.wait_for_url("**/algorithm-tis.html")
    assert page.locator("h1").inner_text().split()[0] == "tis"


def test_numbers_sort_as_numbers_with_the_best_first(visit):
    page = visit("pages/algorithm-gspo.html")
    page.locator("th button", has_text="AIME24").click()
    scores = [float(each) for each in page.locator(".prose td:nth-child(6)").all_inner_texts() if each]
    assert scores == sorted(scores, reverse=True)
    assert scores[0] > 10 > scores[-1]


def test_the_filter_keeps_the_named_entries(visit):
    page = visit("pages/algorithms.html")
    page.get_by_role("searchbox").fill("icepop, GEO")
    assert page.locator("tbody tr:visible th a").all_inner_texts() == [
        "geo-mis",
        "geo-mis+tis",
        "icepop",
        "score-centering+icepop",
    ]


def test_the_sort_and_the_filter_survive_going_back(visit):
    page = visit("pages/algorithms.html")
    page.get_by_role("searchbox").fill("REINFORCE++")
    for _ in range(2):
        page.locator("th button", has_text="Entry").click()
    assert page.locator("tbody tr:visible th a").all_inner_texts() == ["reinforce-pp"]
    page.get_by_role("searchbox").fill("dppo")
    page.get_by_role("link", name="dppo-tv").click()
    page.wait_for_url("**/algorithm-dppo-tv.html")
    page.go_back()
    page.wait_for_selector("[aria-sort=descending]")
    assert page.locator("tbody tr:visible th a").all_inner_texts() == ["dppo-tv", "dppo-min", "dppo-kl"]
    page.get_by_role("searchbox").fill("zzz")
    assert page.get_by_role("status").inner_text() == "No entry has such a name."


def test_a_head_to_head_keeps_its_pair_and_the_boards_caveats(visit):
    page = visit("pages/compare.html#a=NOISE&b=GSPO")
    assert "noise is a control" in page.locator("#verdict").inner_text()
    assert "The bounds of gspo are widened" in page.locator("#verdict").inner_text()
    page.locator(".skip").press("Enter")
    assert page.url.endswith("#a=noise&b=gspo")


def test_curves_rise_and_fall_with_the_runs(visit):
    page = visit("pages/algorithm-gspo.html")
    page.wait_for_selector(".mean", state="attached")

    def rise(track):
        heights = page.locator(f"[data-track={track}] .mean").get_attribute("d").split("L")
        return float(heights[0].split()[1]) - float(heights[-1].split()[1])

    assert rise("async") > 0 > rise("quantized")
    page.get_by_role("radio", name="k3").check()
    assert rise("quantized") > 3 * rise("async") > 0
    assert "NaN" not in page.locator(".curves").inner_html()


def test_a_head_to_head_lives_in_its_address(visit):
    page = visit("pages/compare.html#a=gspo&b=tis")
    rows = {row.split("\t")[0]: row for row in page.locator("#scopes tbody tr").all_inner_texts()}
    assert [
        rows[name].split()[-1] for name in ("Quantized sampler", "Asynchronous rollouts", "MoE on a bf16 engine")
    ] == [
        "tis",
        "gspo",
        "tie",
    ]
    # With one doubling, calm is 0.812. Gains of 0.831 and 0.661 then score 0.732 and 0.545.
    assert "+0.18" in rows["Asynchronous rollouts"] or "+0.19" in rows["Asynchronous rollouts"]
    assert page.locator("[data-track=async] .mean").count() == 2
    page.get_by_label("First").select_option("dapo")
    page.wait_for_selector("#verdict:has-text('Overall they tie')")
    assert page.url.endswith("#a=dapo&b=tis")
    page.go_back()
    page.wait_for_selector("#verdict:has-text('Overall, tis is ahead')")


def test_a_head_to_head_with_odd_names(visit):
    page = visit(f"pages/compare.html#a={slug(HOSTILE)}&b=<b>gone")
    assert page.locator("#scopes thead a").first.text_content() == printable(HOSTILE)
    assert "no entry <b>gone" in page.locator("#unknown").inner_text()
    assert "not both run every condition" in page.locator("#verdict").inner_text()


def test_tables_need_no_script(browser, site):
    page = browser.new_page(java_script_enabled=False)
    page.goto((site / "index.html").as_uri(), timeout=PATIENCE)
    assert names(page)[:5] == ["dapo", "tis", "gspo", "grpo", "noise"]


@pytest.mark.parametrize("width", [360, 1280])
def test_the_first_screen_draws_the_collapse(tab, site, width):
    tab.set_viewport_size({"width": width, "height": 800})
    tab.goto((site / "index.html").as_uri())
    tab.wait_for_selector("[data-signal=entropy] .mean", state="attached")

    def rises(signal):
        lines = [each.get_attribute("d").split("L") for each in tab.locator(f"[data-signal={signal}] .mean").all()]
        return [float(line[0].split()[1]) - float(line[-1].split()[1]) for line in lines]

    assert rises("accuracy")[0] < 0 < rises("accuracy")[1]
    assert rises("k3_kl")[0] > 3 * rises("k3_kl")[1] > 0
    assert tab.evaluate("document.querySelector('.charts').getBoundingClientRect().bottom") < 800
    assert tab.evaluate("document.documentElement.scrollWidth") <= width


def test_a_reader_picks_a_set_up_and_a_trainer_and_gets_the_commands_answer(tab, cli):
    tab.goto((published_folder() / "pages/advise.html").as_uri())
    for stress in ("quantized", "async"):
        tab.check(f"[name={stress}]")
    tab.select_option("[name=trainer]", "slime")
    tab.get_by_role("link", name="See those runs.").click()
    tab.get_by_role("link", name="What to use").click()
    tab.wait_for_selector(".choices")
    (shown,) = tab.locator("[data-choice]:visible").all()
    paste, command = shown.locator(".command code").all_text_contents()
    assert command == "rlzoo advise --sampler fp8 --lag 1 --trainer slime"
    result = cli.json(*command.split()[1:])
    assert (shown.locator(".answer").text_content(), paste) == (result["algorithm"], result["paste"])
