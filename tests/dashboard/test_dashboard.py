"""The dashboard in headless Chromium, on a real service."""

import httpx
import pytest
from playwright.sync_api import expect

from rcrl_client import Client
from tests.faults.conftest import instant_service

HTML = '<img src=x onerror="window.ran=1"><b>bold</b>'
LINK = '<a href="/x">a&amp;b</a>'
RUBRIC = [{"name": name, "description": f"is {HTML} {n}"} for n, name in enumerate([LINK, "second", "third"])]


@pytest.fixture
def client(service):
    with Client(service.url, service.token) as client:
        yield client


def sign_in(page, token):
    page.get_by_label("Token").fill(token)
    page.get_by_role("button", name="Open").click()


def open_run(page, service, name):
    page.goto(f"{service.url}/#{name}")
    sign_in(page, service.token)
    expect(page.locator("#summary h1")).to_have_text(name)


def test_the_shell_needs_no_token_and_serves_only_its_own_files(service):
    policy = httpx.get(service.url).raise_for_status().headers["content-security-policy"]
    assert "default-src 'none'" in policy
    assert "unsafe" not in policy
    for name in ("dashboard.py", "..%2Fdashboard.py"):
        assert httpx.get(f"{service.url}/static/{name}").status_code == 404


def test_the_token_is_asked_for_and_never_enters_a_url(page, service, client):
    client.put_run("guarded")
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.goto(f"{service.url}/#guarded")
    sign_in(page, "wrong")
    expect(page.locator("#refused")).to_be_visible()
    assert "guarded" not in page.content()
    sign_in(page, service.token)
    expect(page.locator("#summary h1")).to_have_text("guarded")
    expect(page.locator("#judge")).to_contain_text("healthy")
    page.get_by_role("button", name="Forget token").click()
    expect(page.get_by_label("Token")).to_be_visible()
    assert all(url.startswith(f"{service.url}/") and service.token not in url for url in urls)


def test_a_run_shows_the_service_s_figures_and_its_text_stays_text(page, service, client):
    client.put_run("shown", rubric=RUBRIC, steps_per_stage=2)
    for step in range(4):
        client.score_group("Probe", ["good " * step + "probe"], step, run="shown", split="eval")
        result = client.score_group(HTML, [HTML, f"good {LINK}", ""], step, run="shown")
    open_run(page, service, "shown")

    expect(page.locator("#summary")).to_contain_text("2 of 3the next opens at step 4")
    expect(page.locator("#weights .weight")).to_have_text([f"{LINK}50%", "second50%", "third\N{EN DASH}"])
    expect(page.locator("#group .text")).to_have_text([HTML, f"good {LINK}", HTML])
    best_first = [f"{criterion.rewards[position]:.2f}" for criterion in result.criteria for position in (1, 0, 2)]
    expect(page.locator("#by-criterion td")).to_have_text(best_first)
    expect(page.locator("#matrix tr").last.locator("td")).to_have_text(["0.00", "0.00", ""])

    expect(page.locator("#progress .legendtext")).to_have_text(["overall quality", LINK, "second"])
    expect(page.locator("#progress .annotation-text")).to_have_text([f"1. {LINK}", "2. second"])
    curves, shapes = page.locator("#progress").evaluate("chart => [chart.data.map(t => t.y), chart.layout.shapes]")
    points = client.history("shown").progress
    assert curves[:3] == [list(row) for row in zip(*((*p.interval, p.win_rate) for p in points), strict=True)]
    assert [shape["x0"] for shape in shapes if shape.get("name") == "stage"] == [2]
    expect(page.locator("#signs .chart .trace").first).to_be_attached()
    page.locator("#progress").hover(position={"x": 600, "y": 120})
    expect(page.locator("#progress .hoverlayer")).to_contain_text(LINK)
    assert page.locator("main").locator("img, b, a").count() == 0


def test_each_set_has_a_curve_and_what_it_left_out_is_shown(page, service, client):
    client.put_run("sets", rubric=["is vivid"])
    for step, name, prompts in (0, "dev", "a"), (0, HTML, "bc"), (2, "dev", "a"), (2, HTML, "b"):
        for prompt in prompts:
            client.score_group(prompt, ["good " * step + "probe"], step, run="sets", split="eval", probe_set=name)
    open_run(page, service, "sets")
    legend = [f"{name}: {curve}" for name in (HTML, "dev") for curve in ("overall quality", "criterion_1")]
    expect(page.locator("#progress .legendtext")).to_have_text(legend)
    expect(page.locator("#no-progress")).to_have_text(f"Probes of {HTML} at step 2: 1 left out (missing).")
    assert page.locator("main").locator("img, b, a").count() == 0


def test_empty_parts_say_why(page, service, client):
    client.put_run("fresh")
    client.put_run("private", keep_rollouts=False)
    client.score_group("Task", ["a secret", "good"], 0, run="private")
    open_run(page, service, "fresh")
    expect(page.locator("#no-progress")).to_contain_text("No probes yet")
    expect(page.locator("#no-signs")).to_be_visible()
    page.locator("#runs").get_by_text("private").click()
    expect(page.locator("#no-progress")).to_contain_text("this run keeps none")
    expect(page.locator("#no-group")).to_contain_text("keeps no rollouts")
    page.goto(f"{service.url}/#typo")
    expect(page.locator("#no-run")).to_have_text("There is no run named typo.")
    unused = client.get_run("default").model_dump(mode="json") | {"groups": 0, "latest_step": None}
    page.route("**/runs", lambda route: route.fulfill(json=[unused]))
    page.goto(service.url)
    expect(page.locator("#no-run")).to_contain_text("No runs yet")


def test_it_refreshes_by_itself_keeps_a_chosen_group_and_admits_an_outage(page, service, client):
    def refreshed(selector, text):
        page.clock.fast_forward(5000)
        expect(page.locator(selector)).to_contain_text(text)

    client.put_run("live", mode="absolute")
    client.score_group("First task", ["a", "good"], 0, run="live")
    page.clock.install()
    open_run(page, service, "live")
    expect(page.locator("#group")).to_contain_text("No pairwise matrix")
    client.score_group("Second task", ["a", "good"], 1, run="live")
    refreshed("#group", "Second task")

    page.get_by_text("Second task").click()
    client.score_groups(
        [{"prompt": "Task", "completions": ["a", "good"], "step": s, "run": "live"} for s in range(2, 60)]
    )
    for step in range(60, 120):
        client.score_group("Task", ["", "good"], step, run="live")
    refreshed("#summary", "120 training groups")
    expect(page.locator("#group")).to_contain_text("Second task")
    expect(page.locator("#alerts")).to_contain_text(client.get_run("live").alerts[0].message)

    page.route("**/runs", lambda route: route.abort())
    refreshed("#problem", "out of date")
    page.unroute("**/runs")
    client.delete_run("live")
    refreshed("#no-run", "There is no run named live.")
    expect(page.locator("#problem")).to_be_hidden()


def test_required_scores_and_amendments_are_shown(page, service, client):
    gate = {"score": "tests", "required": True}
    client.put_run("gated", rubric=[gate, {"name": "kind", "description": "is kidn"}])
    for step in range(2):
        client.score_group("Probe", ["good " * step + "a"], step, run="gated", split="eval", scores={"tests": [1]})
    client.amend_run("gated", rubric=[gate, {"name": "kind", "description": HTML}])
    open_run(page, service, "gated")
    expect(page.locator("#summary")).to_contain_text(f"Amended at step 1: Changed kind from 'is kidn' to '{HTML}'")
    expect(page.locator("#weights .weight").first).to_have_text("testsmust")
    expect(page.locator(".annotation-text").first).to_contain_text("kind")


def test_the_printed_link_opens_the_dashboard_and_leaves_no_key_behind(page, tmp_path):
    with instant_service(tmp_path) as service, service.client() as client:
        client.score_group("Tell a story.", ["kept words", "good"], 0)
        urls = []
        page.on("request", lambda request: urls.append(request.url))
        page.goto(service.log.read_text().partition("Dashboard: ")[2].split()[0])
        expect(page.locator("#group")).to_contain_text("kept words")
        assert not any("key=" in url for url in (page.url, *urls))
