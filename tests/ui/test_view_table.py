"""The table of trials, and an opened trial, in Chromium."""

import pytest
from playwright.sync_api import expect

from tests.ui.views import CAUSE, TRACEBACK, detail, page_of_many, snapshot, trial, wide_snapshot

pytestmark = pytest.mark.browser


def cells(row):
    return row.locator(".tm-row > :not(.tm-pick, .tm-actions)")


def test_a_row_gives_state_reason_objective_step_config_and_metrics(stage):
    stage.mount(snapshot())
    expect(cells(stage.row(4))).to_have_text(
        ["4", "KILLED killed by you", "0.918", "12 / 30", "(64, 64)", "0.005", "0.278"]
    )
    expect(stage.row(2).get_by_text(CAUSE)).to_be_visible()


def test_columns_that_appear_later_line_up_with_their_values(stage, page):
    stage.mount(snapshot(metrics=["accuracy"]))
    stage.push(view=snapshot(parameters=["constructor", "rate"], steps=None))
    expect(page.locator(".tm-sorter")).to_have_text(
        ["Trial", "State", "accuracy", "Step", "constructor", "rate", "loss"]
    )
    expect(cells(stage.row(3))).to_have_text(["3", "RUNNING", "0.931", "12", "", "0.004", "0.236"])


@pytest.mark.parametrize(("state", "more"), [("PAUSED", []), ("DONE", ["decay", "dropout"])])
def test_long_names_and_reasons_hide_no_column_in_a_cell_of_the_usual_width(stage, page, state, more):
    config = {"hidden_layer_sizes": "(64, 64)", "learning_rate_init": "0.0001122", "early_stopping_patience": "12"}
    config |= dict.fromkeys(more, "0.0001477")
    page.set_viewport_size({"width": 836, "height": 1000})
    rows = [trial(0, state, config=config, reason="long " * 50)]
    stage.mount(snapshot(rows, parameters=list(config), metrics=["accuracy"]))
    assert page.locator(".tm-scroll").evaluate("node => node.scrollWidth - node.clientWidth") == 0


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


def test_buttons_stay_put_as_trials_start_report_and_stop(stage):
    stage.mount(snapshot([trial(id, "PENDING") for id in range(3)], best=None, metrics=["accuracy"]))
    places = [stage.button(name).bounding_box() for name in ("Pause trial 2", "Kill trial 2")]
    stage.push(view=snapshot([trial(0, "DONE"), trial(1, "KILLED", reason="long " * 50), trial(2, "PAUSED")]))
    assert [stage.button(name).bounding_box() for name in ("Resume trial 2", "Kill trial 2")] == places


def test_a_column_sorts_best_first_then_worst_first_then_not_at_all(stage, page):
    stage.mount(page_of_many(20), query={"offset": 20})
    for name in ("accuracy", "accuracy", "accuracy", "rate"):
        stage.button(f"Sort by {name}").click()
    assert [message["query"] for message in stage.sent("ask")] == [
        {"offset": 0, "sort": sort, "descending": descending}
        for sort, descending in [
            ("metric:accuracy", True),
            ("metric:accuracy", False),
            (None, False),
            ("config:rate", False),
        ]
    ]
    expect(page.locator("[aria-sort=ascending]")).to_have_text("rate")


def test_state_filters_add_up_and_stay_offered_when_nothing_matches(stage, page):
    stage.mount(snapshot())
    stage.button("Show running trials").click()
    stage.button("Show failed trials").click()
    assert stage.query() == {"states": ["RUNNING", "FAILED"], "offset": 0}
    stage.answer(snapshot([], counts={"DONE": 7}))
    expect(page.get_by_text("No trial matches the filter.")).to_be_visible()
    expect(stage.button("Show failed trials")).to_have_attribute("aria-pressed", "true")
    stage.button("Show running trials").click()
    assert stage.query()["states"] == ["FAILED"]


def test_typed_text_survives_updates_is_sent_once_and_has_its_problem_shown(stage, page):
    box = page.get_by_label("Filter trials")
    stage.mount_with_clock(snapshot())
    box.press_sequentially("nope")
    stage.push(view=snapshot(elapsed=99))
    page.keyboard.type("<3")
    page.clock.run_for(500)
    assert [message["query"] for message in stage.sent("ask")] == [{"text": "nope<3", "offset": 0}]
    stage.answer(snapshot([], counts={"DONE": 7}, filter_problem="Nothing is named nope."))
    expect(page.get_by_text("Nothing is named nope.")).to_be_visible()
    expect(box).to_have_value("nope<3")
    expect(box).to_be_focused()


def test_paging_asks_for_other_offsets(stage, page):
    stage.mount(snapshot())
    expect(stage.button("Next page")).to_be_hidden()
    stage.push(view=page_of_many(0))
    expect(stage.button("Previous page")).to_be_disabled()
    stage.button("Next page").click()
    stage.button("Last page").click()
    stage.push(view=page_of_many(40))
    expect(page.locator(".tm-position")).to_have_text("41\N{EN DASH}45 of 45 trials")
    expect(page.locator("tbody .tm-id")).to_have_text(["40", "41", "42", "43", "44"])
    expect(stage.button("Next page")).to_be_disabled()
    stage.button("Previous page").click()
    stage.button("First page").click()
    assert [message["query"]["offset"] for message in stage.sent("ask")] == [20, 40, 20, 0]


def test_a_trial_opens_to_all_that_is_known_of_it_and_escape_returns_to_its_row(stage, page):
    stage.mount(snapshot())
    stage.row(2).get_by_text("(64, 64)").click()
    assert stage.query() == {"opened": 2}
    stage.answer(snapshot(opened=detail(trial(2, "FAILED"))))
    opened = page.get_by_role("region", name="Trial 2")
    for text in ("raised ValueError", "0.0030001", TRACEBACK, "epoch 12", "started (alpha)", "10.pkl · 1.2 MB · best"):
        expect(opened).to_contain_text(text)
    page.keyboard.press("Escape")
    expect(opened).to_be_hidden()
    expect(stage.button("Open trial 2")).to_be_focused()
    assert stage.query() == {"opened": None}


def test_one_trials_details_never_stand_under_the_number_of_another(stage, page):
    stage.mount(snapshot(opened=detail(trial(2, "FAILED"))), query={"opened": 2})
    stage.button("Open trial 3").click()
    expect(page.get_by_role("region", name="Trial 3")).not_to_contain_text("ValueError")


def test_a_log_follows_its_end_until_the_user_scrolls_away(stage, page):
    def view(lines):
        return snapshot(opened=detail(trial(3), log="line\n" * lines))

    log = page.locator(".tm-log-box")
    stage.mount(view(50), query={"opened": 3})
    stage.push(view=view(80))
    assert log.evaluate("node => node.scrollTop > 0 && node.scrollHeight - node.scrollTop - node.clientHeight < 2")
    log.evaluate("node => { node.scrollTop = 30; }")
    stage.push(view=view(90))
    expect(log).to_have_js_property("scrollTop", 30)


def test_updates_keep_focus_scroll_and_selection(stage, page):
    def view(iteration):
        return snapshot([trial(id, iteration=iteration) for id in range(20)])

    stage.mount(view(1))
    page.get_by_label("Select trial 5", exact=True).check()
    stage.button("Kill trial 3").focus()
    page.locator(".tm-scroll").evaluate("node => { node.scrollTop = 60; }")
    stage.push(view=view(2))
    expect(stage.row(3)).to_contain_text("2 / 30")
    expect(stage.button("Kill trial 3")).to_be_focused()
    expect(page.get_by_label("Select trial 5", exact=True)).to_be_checked()
    expect(page.locator(".tm-scroll")).to_have_js_property("scrollTop", 60)
