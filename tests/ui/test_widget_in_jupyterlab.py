"""The widget in a real JupyterLab, with a made-up source."""

import pytest
from playwright.sync_api import expect

from tests.support.lab import jupyter_lab
from tests.support.waiting import until
from tests.ui.stage import ROOT

pytestmark = [pytest.mark.browser, pytest.mark.slow]

SILENCE = "the kernel is busy or was restarted"

SET_UP = """
import threading
from tests.ui.views import FakeSource, snapshot, trial
from tune_magic.ui.widget import Panel

class Obedient(FakeSource):
    def act(self, command):
        state = {"kill": "KILLED", "resume": "RUNNING"}[command["action"]]
        self.view = snapshot([trial(id, state) for id in command["trials"]])
        return "Did it."

source = Obedient(snapshot())
"""
CHANGE_AND_BLOCK = """
import pathlib, time
source.view = snapshot(reason="changed from outside")
while not pathlib.Path("release").exists():
    time.sleep(0.05)
"""
NEXT_SIGNAL = """new Promise((resolve) => {
    jupyterapp.shell.currentWidget.sessionContext.iopubMessage.connect((_, {content}) => {
        if (content.data?.method === "custom") resolve(content.data.content.type);
    });
})"""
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


def test_the_panel_follows_the_theme_and_gets_the_mouse_and_keyboard(lab, page, panel):
    panel.get_by_role("tab", name="Curves").press("ArrowRight")
    page.keyboard.type("dd")
    expect(panel.get_by_role("tab", name="Best over time")).to_be_focused()
    state = panel.locator('[data-trial="3"] .tm-state')
    panel.get_by_role("button", name="Kill trial 3").click()
    expect(state).to_have_text("KILLED")
    panel.get_by_role("button", name="Resume trial 3").press("Enter")
    expect(state).to_have_text("RUNNING")
    panel.get_by_role("button", name="Kill trial 3").press("Space")
    expect(state).to_have_text("KILLED")
    expect(panel.locator(".tm-panel")).to_have_css("background-color", "rgb(255, 255, 255)")
    lab.set_theme(page, "JupyterLab Dark")
    expect(panel.locator(".tm-panel")).to_have_css("background-color", "rgb(33, 33, 33)")


def test_updates_and_beats_reach_the_page_while_a_cell_blocks(lab, page, panel):
    lab.run_cell(page, 2, wait=False)
    expect(panel).to_contain_text("changed from outside")
    assert page.evaluate(NEXT_SIGNAL) == "beat"
    panel.get_by_role("button", name="Kill trial 3").click()
    expect(panel.get_by_role("alert")).to_contain_text(SILENCE)
    (lab.root / "release").touch()
    expect(panel.locator('[data-trial="3"] .tm-state')).to_have_text("KILLED")
    expect(panel.get_by_role("alert")).to_have_count(0)


def test_running_the_cell_again_ends_the_old_poller(lab, page, panel):
    for _ in range(3):
        lab.run_cell(page, 1).locator(".tm-panel").wait_for()
    # The kernel takes messages in order, so by this answer it has heard of every removed view.
    panel.get_by_role("button", name="Kill trial 3").click()
    expect(panel.locator('[data-trial="3"] .tm-state')).to_have_text("KILLED")
    until(lambda: lab.run_cell(page, 3).locator(".jp-OutputArea-output").inner_text().strip() == "1")


def test_a_restart_is_noticed_without_a_click(lab, page, panel):
    lab.restart_kernel(page)
    expect(panel.get_by_role("alert")).to_contain_text("Not up to date since")
    expect(panel.get_by_role("alert")).to_contain_text("run %tune")
    expect(panel.get_by_role("button", name="Kill trial 3")).to_be_disabled()
