import threading
import time
from itertools import count, pairwise

import pytest

from tests.ui.views import FakeSource, listing, snapshot, summary, trial
from tune_magic.core.errors import TuneError
from tune_magic.ui.static import to_html, to_text
from tune_magic.ui.widget import IDLE_INTERVAL, MAX_UNCONFIRMED, Panel

KILL = {"type": "act", "id": "a", "action": "kill", "name": "mlp", "run": 1, "trial": 3}


class Connection:
    """A panel, seen from the browser's end of its comm."""

    def __init__(self, source):
        self.panel = Panel(source)
        self.updates = []
        self.custom = []
        self.panel.comm.send = self._receive

    def _receive(self, data, buffers):
        if data["method"] == "update":
            self.updates.append((time.monotonic(), data["state"]["frame"]))
        else:
            self.custom.append(data["content"])

    def send(self, content):
        self.panel.comm.handle_msg({"content": {"data": {"method": "custom", "content": content}}, "buffers": []})

    def frame_where(self, condition):
        return eventually(lambda: next((frame for _, frame in self.updates if condition(frame)), None))

    def frame_with_reply(self, request, status):
        return self.frame_where(lambda frame: frame["replies"].get(request, {}).get("status") == status)


def eventually(probe):
    deadline = time.monotonic() + 30
    while not (result := probe()):
        assert time.monotonic() < deadline, "The condition never came true."
        time.sleep(0.01)
    return result


def pollers():
    return sum(thread.name == "tune-panel-poller" for thread in threading.enumerate())


def read_again(source, times=2):
    target = len(source.offsets) + times
    return eventually(lambda: len(source.offsets) >= target)


def gaps(times):
    return [later - earlier for earlier, later in pairwise(times)]


@pytest.fixture
def source():
    return FakeSource(snapshot())


@pytest.fixture
def connect(capfd):
    connections = []

    def connect(source):
        connections.append(Connection(source))
        return connections[-1]

    yield connect
    for connection in connections:
        connection.panel.close()
    eventually(lambda: pollers() == 0)
    assert capfd.readouterr() == ("", "")


def test_a_new_panel_holds_the_view_and_its_fallbacks(connect, source):
    panel = connect(source).panel
    data, _ = panel._repr_mimebundle_()
    assert panel.get_state()["frame"]["view"] == snapshot()
    assert data["application/vnd.jupyter.widget-view+json"]["model_id"] == panel.model_id
    assert (data["text/html"], data["text/plain"]) == (to_html(snapshot()), to_text(snapshot()))


def test_a_view_is_pushed_only_when_it_changed(connect, source):
    browser = connect(source)
    read_again(source, 3)
    assert browser.updates == []
    source.view["elapsed"] = 84
    assert browser.frame_where(lambda frame: frame["view"]["elapsed"] == 84)
    read_again(source)
    assert len(browser.updates) == 1


def test_changes_clicks_and_paging_share_four_updates_a_second(connect, source):
    ticks = count()
    source.read = lambda offset: snapshot(elapsed=next(ticks))
    browser = connect(source)
    requests = count()

    def pester():
        browser.send(KILL | {"id": f"kill-{next(requests)}"})
        browser.send({"type": "page", "id": f"page-{next(requests)}", "offset": 20})
        return len(browser.updates) >= 8

    eventually(pester)
    assert min(gaps([at for at, _ in browser.updates])) >= 0.25
    assert browser.custom == []


def test_an_idle_panel_backs_off_and_still_notices_a_change(connect):
    source = FakeSource(listing([summary(state="DONE", counts={"DONE": 10})]))
    browser = connect(source)
    eventually(lambda: max(gaps(source.read_times), default=0) >= IDLE_INTERVAL)
    source.view = listing()
    assert browser.frame_where(lambda frame: frame["view"] == listing())


@pytest.mark.parametrize("view", [snapshot(), listing()], ids=["experiment", "listing"])
def test_a_running_experiment_is_polled_at_full_speed_while_nothing_changes(connect, view):
    source = FakeSource(view)
    connect(source)
    read_again(source, 7)
    assert min(gaps(source.read_times)[3:]) < 1


def test_closing_ends_the_polling_for_good(connect, source):
    browser = connect(source)
    comm = browser.panel.comm
    browser.panel.close()
    eventually(lambda: pollers() == 0)
    comm.handle_msg({"content": {"data": {"method": "custom", "content": {"type": "shown"}}}, "buffers": []})
    assert pollers() == 0


def test_fifty_reruns_leave_one_poller(connect, source):
    for _ in range(50):
        browser = connect(source)
        browser.send({"type": "shown"})
        browser.send({"type": "hidden"})
    connect(source).send({"type": "shown"})
    assert eventually(lambda: pollers() == 1)


def test_without_a_browser_only_the_newest_panels_are_polled(connect, source):
    watched, newest = FakeSource(snapshot()), FakeSource(snapshot())
    connect(watched).send({"type": "shown"})
    for _ in range(50):
        connect(source)
    connect(newest)
    assert eventually(lambda: pollers() == MAX_UNCONFIRMED + 1)
    assert read_again(watched)
    assert read_again(newest)


def test_a_hidden_panel_calls_the_roll_and_wakes_for_any_view_that_answers(connect, source):
    browser = connect(source)
    browser.send({"type": "hidden"})
    eventually(lambda: pollers() == 0)
    assert browser.custom == [{"type": "roll-call"}]
    source.view = snapshot(elapsed=99)
    browser.send({"type": "shown"})
    assert browser.frame_where(lambda frame: frame["view"]["elapsed"] == 99)


def test_a_stuck_read_holds_up_neither_other_panels_nor_the_receipt_of_a_click(connect, source):
    other = FakeSource(snapshot())
    browser = connect(source)
    connect(other)
    source.read_gate.clear()
    read_again(source, 1)
    browser.send(KILL)
    assert browser.frame_with_reply("a", "working")
    assert read_again(other)
    source.read_gate.set()


def test_a_slow_action_leaves_the_kernel_free_and_is_answered_with_its_effect(connect, source):
    browser = connect(source)
    source.act_gate.clear()
    browser.send(KILL)
    browser.frame_with_reply("a", "working")
    read_again(source)
    source.view = snapshot([trial(3, "KILLED")])
    source.act_gate.set()
    assert browser.frame_with_reply("a", "done")["view"] == source.view
    assert source.acts == [("kill", "mlp", 1, 3)]


@pytest.mark.parametrize(
    ("error", "text"), [(TuneError("No trial 3."), "No trial 3."), (OSError("full"), "OSError: full")]
)
def test_a_failed_action_is_answered_with_its_error(connect, source, error, text):
    source.refusal = error
    browser = connect(source)
    browser.send(KILL | {"trial": None})
    assert browser.frame_with_reply("a", "failed")["replies"]["a"]["message"] == text


def test_paging_reads_from_the_new_offset(connect, source):
    browser = connect(source)
    browser.send({"type": "page", "id": "a", "offset": 20})
    browser.frame_with_reply("a", "done")
    assert source.offsets[-1] == 20


@pytest.mark.parametrize(
    "changes",
    [
        {"action": "delete"},
        {"action": ["kill"]},
        {"name": None},
        {"run": "1"},
        {"trial": True},
        {"trial": -1},
        {"type": "page", "offset": -20},
        {"type": "page", "offset": 1.5},
        {"type": "unknown"},
    ],
    ids=str,
)
def test_a_malformed_request_is_refused(connect, source, changes):
    browser = connect(source)
    browser.send(KILL | changes)
    assert browser.frame_with_reply("a", "failed")
    assert (source.acts, set(source.offsets)) == ([], {0})


def test_a_message_that_cannot_be_answered_is_ignored(connect, source):
    browser = connect(source)
    for message in (None, "kill", [], {}, KILL | {"id": 1}):
        browser.send(message)
    read_again(source)
    assert (source.acts, browser.updates) == ([], [])


def test_a_failed_read_is_shown_beside_the_last_view_until_one_succeeds(connect, source):
    browser = connect(source)
    source.view = TuneError("The folder is gone.")
    assert browser.frame_where(lambda frame: frame["error"] == "The folder is gone.")["view"] == snapshot()
    source.view = snapshot(elapsed=99)
    assert browser.frame_where(lambda frame: frame["view"]["elapsed"] == 99)["error"] is None


def test_a_failed_first_read_is_shown_in_the_fallbacks(connect):
    data, _ = connect(FakeSource(TuneError("No <store>."))).panel._repr_mimebundle_()
    assert data["text/plain"] == "Nothing to show: No <store>."
    assert "No &lt;store&gt;." in data["text/html"]


def test_a_view_that_cannot_be_sent_does_not_end_the_polling(connect, source):
    browser = connect(source)
    source.view = snapshot(elapsed=object())
    assert browser.frame_where(lambda frame: "TypeError" in (frame["error"] or ""))
    source.view = snapshot(reason="bad \ud800 name")
    assert browser.frame_where(lambda frame: frame["view"]["reason"] == "bad ? name")
