"""The committed bundle in Chromium: against a stand-in for the widget's model, then in JupyterLab."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium_page
from tests.support.lab import jupyter_lab
from tests.ui.views import (
    CAUSE,
    MARKUP,
    listing,
    markup_snapshot,
    page_of_many,
    snapshot,
    trial,
    wide_snapshot,
)

pytestmark = pytest.mark.browser

ROOT = Path(__file__).parents[2]
BUNDLE = ROOT / "tune_magic" / "ui" / "bundle"
SILENCE = "the kernel is busy or was restarted"
KERNEL_TIMEOUT_MS = 30_000

MOUNT = """async ([source, frame]) => {
    const module = await import(URL.createObjectURL(new Blob([source], {type: "text/javascript"})));
    const widget = module.default();
    window.model = {
        frame, sent: [], listeners: [],
        get: () => model.frame,
        send: (message) => model.sent.push(message),
        on: (event, listener) => model.listeners.push([event, listener]),
        off(event, listener) {
            model.listeners = model.listeners.filter(([e, l]) => e !== event || l !== listener);
        },
        emit: (event, data) => model.listeners.forEach(([e, listener]) => e === event && listener(data)),
    };
    window.removers = [];
    window.addView = () => void removers.push(widget.render({model, el: document.body}));
    addView();
}"""


class Stage:
    """A page that shows the panel, with the test in the kernel's role."""

    def __init__(self, page):
        self.page = page

    def mount(self, view, error=None):
        self.page.set_content("<!doctype html><body></body>")
        self.page.add_style_tag(path=BUNDLE / "panel.css")
        source = (BUNDLE / "panel.js").read_text(encoding="utf-8")
        self.page.evaluate(MOUNT, [source, {"view": view, "error": error, "replies": {}}])

    def push(self, **changes):
        self.page.evaluate(
            "changes => { model.frame = {...model.frame, ...changes}; model.emit('change:frame'); }", changes
        )

    def reply(self, status, **fields):
        self.push(replies={self.sent()[-1]["id"]: {"status": status, **fields}})

    def sent(self):
        return self.page.evaluate("model.sent")

    def requests(self):
        return [{key: m[key] for key in m if key != "id"} for m in self.sent() if "id" in m]

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def row(self, id):
        return self.page.locator(f'[data-trial="{id}"]')


def act(action, trial, name="mlp", run=1):
    return {"type": "act", "action": action, "name": name, "run": run, "trial": trial}


@pytest.fixture(scope="module")
def browser():
    with chromium_page() as first:
        yield first.context.browser


@pytest.fixture
def page(browser):
    with browser.new_context(viewport={"width": 1100, "height": 900}) as context:
        yield context.new_page()


@pytest.fixture
def stage(page):
    errors = []
    page.on("pageerror", lambda error: errors.append(error))
    yield Stage(page)
    assert errors == []


def test_the_overview_gives_state_progress_best_and_notices(stage, page):
    stage.mount(snapshot(reason="2 at a time", notices=[{"level": "warning", "text": "X changed"}]))
    expect(page.locator(".tm-title")).to_have_text("mlp run 1 RUNNING 2 at a time")
    expect(page.locator(".tm-finished")).to_have_text("4 of 10 trials finished")
    expect(page.locator(".tm-count")).to_have_text(
        ["1 done", "1 pruned", "1 killed", "1 failed", "1 running", "1 paused", "1 pending", "3 not started"]
    )
    expect(page.get_by_role("progressbar")).to_have_attribute("aria-valuenow", "4")
    expect(page.locator(".tm-best")).to_contain_text("Best so far accuracy = 0.97 trial 0 layers=(64, 64)")
    expect(page.locator(".tm-notice")).to_have_text("Warning: X changed")
    expect(page.locator(".tm-facts")).to_have_text("1m 23s elapsed · embedded Ray, 2 CPUs")
    stage.push(view=snapshot(state="DONE", elapsed=3720, cluster=None))
    expect(page.locator(".tm-best-label")).to_have_text("Best")
    expect(page.locator(".tm-notice")).to_have_count(0)
    expect(page.locator(".tm-facts")).to_have_text("1h 02m elapsed")


def test_a_row_gives_state_reason_step_config_and_metrics(stage, page):
    stage.mount(snapshot())
    expect(stage.row(4).locator(".tm-row > :not(.tm-actions)")).to_have_text(
        ["4", "KILLED killed by you", "12 / 30", "(64, 64)", "0.005", "0.918", "0.278"]
    )


def test_columns_that_appear_later_line_up_with_their_values(stage, page):
    stage.mount(snapshot(metrics=["loss"]))
    stage.push(view=snapshot(parameters=["constructor", "rate"], metrics=["accuracy", "loss"], steps=None))
    expect(page.locator("thead th")).to_have_text(
        ["Trial", "State", "Step", "constructor", "rate", "accuracy", "loss", ""]
    )
    expect(stage.row(3).locator(".tm-row > :not(.tm-actions)")).to_have_text(
        ["3", "RUNNING", "12", "", "0.004", "0.931", "0.236"]
    )


def test_a_failed_trial_shows_its_cause_at_once_and_its_traceback_on_request(stage):
    stage.mount(snapshot())
    expect(stage.row(2).get_by_text(CAUSE)).to_be_visible()
    expect(stage.row(2).locator(".tm-traceback")).to_be_hidden()
    stage.row(2).locator("summary").click()
    expect(stage.row(2).get_by_text("_assert_all_finite")).to_be_visible()


def test_the_buttons_are_those_offered_and_send_their_target(stage, page):
    stage.mount(snapshot([trial(0, "DONE"), trial(3), trial(4, "KILLED")], actions=["resume", "pause", "kill"]))
    expected = {
        "Resume experiment": act("resume", None),
        "Pause experiment": act("pause", None),
        "Kill experiment": act("kill", None),
        "Pause trial 3": act("pause", 3),
        "Kill trial 3": act("kill", 3),
        "Resume trial 4": act("resume", 4),
    }
    expect(page.get_by_role("button")).to_have_count(len(expected))
    for name in expected:
        stage.button(name).click()
    assert stage.requests() == list(expected.values())


def test_buttons_follow_the_run_that_is_shown(stage):
    stage.mount(snapshot())
    stage.push(view=snapshot(run=2))
    stage.button("Kill trial 3").click()
    assert stage.requests() == [act("kill", 3, run=2)]


def test_a_click_shows_that_it_is_under_way_and_is_sent_once(stage):
    stage.mount(snapshot())
    stage.button("Kill trial 3").click()
    stage.reply("working")
    expect(stage.button("Kill trial 3")).to_have_text("Killing…")
    stage.button("Kill trial 3").press("Enter")
    assert stage.requests() == [act("kill", 3)]
    stage.reply("done")
    expect(stage.button("Kill trial 3")).to_have_text("Kill")


def test_a_failed_click_shows_its_error_until_dismissed(stage, page):
    stage.mount(snapshot())
    stage.button("Kill trial 3").click()
    stage.reply("failed", message="The runner is gone.")
    stage.push(view=snapshot(elapsed=99))
    expect(stage.row(3).get_by_role("alert")).to_have_text("Kill trial 3 failed: The runner is gone.")
    stage.button("Dismiss").click()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_an_unanswered_click_says_so_until_the_answer_comes(stage, page):
    page.clock.install()
    stage.mount(snapshot())
    stage.button("Pause experiment").click()
    page.clock.run_for(5_000)
    expect(page.get_by_role("alert")).to_contain_text(SILENCE)
    stage.reply("done")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_slow_action_is_not_taken_for_a_busy_kernel(stage, page):
    page.clock.install()
    stage.mount(snapshot())
    stage.button("Resume trial 4").click()
    stage.reply("working")
    page.clock.run_for(20_000)
    expect(stage.button("Resume trial 4")).to_have_text("Resuming…")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_updates_keep_focus_scroll_and_open_tracebacks(stage, page):
    def view(iteration):
        return snapshot([trial(0, "FAILED"), *(trial(id, iteration=iteration) for id in range(1, 40))])

    stage.mount(view(1))
    stage.row(0).locator("summary").click()
    stage.button("Kill trial 3").focus()
    page.locator(".tm-scroll").evaluate("node => { node.scrollTop = 60; }")
    stage.push(view=view(2))
    expect(stage.row(3)).to_contain_text("2 / 30")
    expect(stage.button("Kill trial 3")).to_be_focused()
    expect(stage.row(0).locator(".tm-traceback")).to_be_visible()
    expect(page.locator(".tm-scroll")).to_have_js_property("scrollTop", 60)


def test_focus_stays_in_the_row_when_its_button_goes(stage, page):
    stage.mount(snapshot([trial(3), trial(4)]))
    stage.button("Kill trial 3").focus()
    stage.push(view=snapshot([trial(3, "KILLED"), trial(4)]))
    page.keyboard.press("Tab")
    expect(stage.button("Resume trial 3")).to_be_focused()


def test_a_click_survives_an_update_that_would_move_its_button(stage, page):
    stage.mount(snapshot([trial(2), trial(3)]))
    stage.button("Kill trial 3").hover()
    page.mouse.down()
    stage.push(view=snapshot([trial(2, "FAILED"), trial(3)]))
    page.mouse.up()
    assert stage.requests() == [act("kill", 3)]
    expect(stage.row(2)).to_contain_text("FAILED")


def test_buttons_stay_put_as_trials_start_report_and_stop(stage):
    stage.mount(snapshot([trial(id, "PENDING") for id in range(3)], best=None, metrics=[]))
    places = [stage.button(name).bounding_box() for name in ("Pause trial 2", "Kill trial 2")]
    stage.push(view=snapshot([trial(0, "DONE"), trial(1, "KILLED", reason="long " * 50), trial(2, "PAUSED")]))
    assert [stage.button(name).bounding_box() for name in ("Resume trial 2", "Kill trial 2")] == places


@pytest.mark.parametrize("width", [380, 1100])
def test_the_objective_and_buttons_stay_in_sight_among_many_columns(stage, page, width):
    page.set_viewport_size({"width": width, "height": 2000})
    stage.mount(wide_snapshot())
    for part in (
        stage.button("Kill trial 3"),
        stage.button("Kill experiment"),
        stage.row(3).get_by_text("0.931"),
    ):
        expect(part).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == width


def test_paging_asks_for_other_offsets(stage, page):
    stage.mount(snapshot())
    expect(page.locator(".tm-pager")).to_be_hidden()
    stage.push(view=page_of_many(0))
    expect(stage.button("Previous page")).to_be_disabled()
    stage.button("Next page").click()
    stage.button("Last page").click()
    stage.push(view=page_of_many(40))
    expect(page.locator(".tm-position")).to_have_text("Page 3 of 3")
    expect(page.locator("tbody .tm-id")).to_have_text(["40", "41", "42", "43", "44"])
    expect(stage.button("Next page")).to_be_disabled()
    stage.button("Previous page").click()
    stage.button("First page").click()
    assert stage.requests() == [{"type": "page", "offset": offset} for offset in (20, 40, 20, 0)]


def test_the_listing_groups_each_experiment_with_its_buttons(stage, page):
    stage.mount(listing())
    forest = page.get_by_role("group", name="forest")
    for text in ("INTERRUPTED", "its runner stopped", "5 of 10 trials finished", "accuracy = 0.97"):
        expect(forest).to_contain_text(text)
    expect(page.get_by_role("group", name="old").get_by_role("progressbar")).to_have_count(0)
    forest.get_by_role("button", name="Resume experiment").click()
    stage.push(view=listing(listing()["experiments"][::-1]))
    expect(forest.get_by_role("button", name="Resume experiment")).to_be_focused()
    expect(page.locator(".tm-name")).to_have_text(["old", "svm", "forest", "mlp"])
    assert stage.requests() == [act("resume", None, "forest", 2)]


def test_an_empty_listing_says_how_to_start(stage, page):
    stage.mount(listing([]))
    expect(page.get_by_text("No experiments in tune_results")).to_be_visible()
    expect(page.get_by_text("%%tune mlp")).to_be_visible()


def test_a_failed_read_is_shown_until_one_succeeds(stage, page):
    stage.mount(None, error="The store is locked.")
    expect(page.get_by_role("alert")).to_have_text("Nothing to show: The store is locked.")
    stage.push(view=snapshot())
    expect(page.get_by_role("alert")).to_have_text("Not up to date: The store is locked.")
    stage.push(error=None)
    expect(page.get_by_role("alert")).to_have_count(0)


@pytest.mark.parametrize("view", [markup_snapshot(), listing([markup_snapshot()], store=MARKUP)])
def test_the_users_text_stays_text(stage, page, view):
    stage.mount(view, error=MARKUP)
    stage.button("Kill experiment").click()
    stage.reply("failed", message=MARKUP)
    expect(page.locator(".tm-name")).to_have_text(MARKUP)
    expect(page.locator("img")).to_have_count(0)


def test_views_answer_the_roll_call_and_the_last_to_go_leaves_nothing(stage, page):
    stage.mount(snapshot())
    page.evaluate("addView(); removers.pop()(); model.emit('msg:custom', {type: 'roll-call'})")
    assert stage.sent() == [{"type": "shown"}] * 3
    page.evaluate("removers.pop()()")
    assert stage.sent()[3:] == [{"type": "hidden"}]
    assert page.evaluate("[model.listeners.length, document.body.children.length]") == [0, 0]


SET_UP = """
import threading
from tests.ui.views import FakeSource, snapshot, trial
from tune_magic.ui.widget import Panel

class Obedient(FakeSource):
    def act(self, action, name, run, id):
        state = {"kill": "KILLED", "resume": "RUNNING"}[action]
        self.view = snapshot([trial(id, state)])

source = Obedient(snapshot())
"""
CHANGE_AND_BLOCK = """
import pathlib, time
source.view = snapshot(reason="changed from outside")
while not pathlib.Path("release").exists():
    time.sleep(0.05)
"""
COUNT_POLLERS = "sum(thread.name == 'tune-panel-poller' for thread in threading.enumerate())"


@pytest.fixture(scope="module")
def lab(browser, tmp_path_factory):
    with jupyter_lab(tmp_path_factory.mktemp("notebooks"), {"PYTHONPATH": str(ROOT)}) as lab:
        yield lab


@pytest.fixture
def panel(lab, page, request):
    """The output of cell 1 of a notebook that has just shown a panel there."""
    name = f"{request.node.name}.ipynb"
    lab.write_notebook(name, SET_UP, "Panel(source)", CHANGE_AND_BLOCK, COUNT_POLLERS)
    lab.open(page, name)
    lab.run_cell(page, 0)
    output = lab.run_cell(page, 1)
    output.locator(".tm-panel").wait_for()
    return output


def test_in_jupyterlab_mouse_and_keyboard_reach_the_source(panel):
    state = panel.locator('[data-trial="3"] .tm-state')
    panel.get_by_role("button", name="Kill trial 3").click()
    expect(state).to_have_text("KILLED", timeout=KERNEL_TIMEOUT_MS)
    panel.get_by_role("button", name="Resume trial 3").press("Enter")
    expect(state).to_have_text("RUNNING", timeout=KERNEL_TIMEOUT_MS)
    panel.get_by_role("button", name="Kill trial 3").press("Space")
    expect(state).to_have_text("KILLED", timeout=KERNEL_TIMEOUT_MS)


def test_in_jupyterlab_updates_reach_the_page_while_a_cell_blocks(lab, page, panel):
    lab.run_cell(page, 2, wait=False)
    expect(panel).to_contain_text("changed from outside", timeout=KERNEL_TIMEOUT_MS)
    panel.get_by_role("button", name="Kill trial 3").click()
    expect(panel.get_by_role("alert")).to_contain_text(SILENCE, timeout=KERNEL_TIMEOUT_MS)
    (lab.root / "release").touch()
    expect(panel.locator('[data-trial="3"] .tm-state')).to_have_text("KILLED", timeout=KERNEL_TIMEOUT_MS)
    expect(panel.get_by_role("alert")).to_have_count(0)


def test_in_jupyterlab_running_the_cell_again_ends_the_old_poller(lab, page, panel):
    for _ in range(3):
        lab.run_cell(page, 1).locator(".tm-panel").wait_for()
    # The kernel takes messages in order, so by this answer it has heard of every removed view.
    panel.get_by_role("button", name="Kill trial 3").click()
    expect(panel.locator('[data-trial="3"] .tm-state')).to_have_text("KILLED", timeout=KERNEL_TIMEOUT_MS)
    expect(lab.run_cell(page, 3).locator(".jp-OutputArea-output")).to_have_text("1")


def test_in_jupyterlab_a_click_after_a_restart_says_what_to_do(lab, page, panel):
    lab.restart_kernel(page)
    panel.get_by_role("button", name="Kill trial 3").click()
    expect(panel.get_by_role("alert")).to_contain_text("run %tune", timeout=KERNEL_TIMEOUT_MS)


def test_in_jupyterlab_the_panel_follows_the_theme(lab, page, panel):
    expect(panel.locator(".tm-panel")).to_have_css("background-color", "rgb(255, 255, 255)")
    lab.set_theme(page, "JupyterLab Dark")
    expect(panel.locator(".tm-panel")).to_have_css("background-color", "rgb(33, 33, 33)")
