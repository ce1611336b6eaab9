"""The magic line, as people type and paste it."""

import re
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tune_magic import DeclarationError
from tune_magic.model.settings.options import OPTIONS
from tune_magic.model.settings.resources import to_request
from tune_magic.model.settings.stopping import StopRule
from tune_magic.notebook.line import join_continued, parse_line

EN_DASH, EM_DASH, MINUS, NO_BREAK_SPACE, ZERO_WIDTH = "\u2013", "\u2014", "\u2212", "\u00a0", "\u200b"
VARIABLES = {"n": 20, "where": "my results", "args": SimpleNamespace(n=20), "needs": {"gpu": 1}, "goal": {"acc": 0.9}}
RULE = (StopRule("acc", ">=", 0.9),)


def parse(text):
    return parse_line(text, dict(VARIABLES))


@pytest.mark.parametrize(
    "typed",
    [
        *("--samples 20", "--samples=20", "--samples = 20", "--samples '20'", '--samples="20"', "samples=20"),
        *("--samples $n", "--samples {n}", "--samples ${n}", "--samples={ n // 2 + 10 }", "--samples $args.n"),
        *("--samples 2e1", "--samples 2_0", "--samples 20.0", "--samples 20,", "-samples 20", "--SAMPLES 20"),
        *("--num_samples 20", "--num-samples=20", "--n_trials 20"),
        *("--samples 20  # don't {ask} for $more", "--samples 20# enough", "--samples\t20\r"),
        *(f"{EN_DASH}samples 20", f"{EM_DASH}samples 20", f"{EN_DASH}-samples 20", f"{MINUS}{MINUS}samples 20"),
        *(f"--samples{NO_BREAK_SPACE}20", f"{ZERO_WIDTH}--samples 20", "--samples \u201c20\u201d"),
    ],
)
def test_the_many_ways_to_ask_for_twenty_samples(typed):
    line = parse(f"demo {typed}")

    assert (line.words, line.options) == (["demo"], {"samples": 20})


@pytest.mark.parametrize(
    ("typed", "options"),
    [
        ("--min val/loss", {"metric": "val/loss", "mode": "min"}),
        ('--min "val loss"', {"metric": "val loss", "mode": "min"}),
        ("--min \u2018val loss\u2019", {"metric": "val loss", "mode": "min"}),
        ("--max précision", {"metric": "précision", "mode": "max"}),
        ("--max '#hits'", {"metric": "#hits", "mode": "max"}),
        ("--max top#1", {"metric": "top#1", "mode": "max"}),
        ("--steps 1e3", {"steps": 1000}),
        ("--steps 1_000", {"steps": 1000}),
        ("--steps 1,000", {"steps": 1000}),
        ("--store 'my results/a b'", {"store": "my results/a b"}),
        (r"--store my\ results", {"store": "my results"}),
        ("--store $where", {"store": "my results"}),
        ("--store $where.old/{n}", {"store": "my results.old/20"}),
        ("--stop 'acc>=0.9'", {"stop": RULE}),
        ("--stop acc >= 0.9 --wait", {"stop": RULE, "wait": True}),
        ("--stop acc\u22650.9", {"stop": RULE}),
        ("--stop goal", {"stop": RULE}),
        ("--stop acc>=0.9 --stop loss<{n}", {"stop": (*RULE, StopRule("loss", "<", 20))}),
        ("--time-budget 10 min", {"time_budget": 600}),
        ("--time_budget 1h 30m", {"time_budget": 5400}),
        ("--memory 4 GB", {"memory": 4_000_000_000}),
        ("--resources needs", {"resources": to_request({"gpu": 1})}),
        ("--max-failures -1", {"max_failures": -1}),
        ("--scheduler FIFO --search Random", {"scheduler": "fifo", "search": "random"}),
        ("--keep ALL", {"keep": "all"}),
        ("--wait, --new True --update=false", {"wait": True, "new": True, "update": False}),
    ],
)
def test_values_are_read_as_they_were_meant(typed, options):
    line = parse(f"demo {typed}")

    assert (line.words, line.options) == (["demo"], options)


def test_the_name_may_follow_the_options_even_if_it_looks_like_a_unit():
    assert parse("--time-budget 10m h").words == ["h"]
    assert parse("--stop acc>1 m").words == ["m"]


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("--sampels 3", "There is no option --sampels. Did you mean --samples?"),
        ("--conc 3", "Did you mean --concurrency?"),
        ("--verbose", "There is no option --verbose. %%tune? lists them."),
        ("--help", "run %%tune?"),
        ("--samples", "--samples needs a value: --samples N"),
        ("--max --samples 3", "--max needs a value"),
        ("--samples 2.5", "--samples must be a whole number, 1 or more, not '2.5'."),
        (f"--samples {'9' * 400}", "--samples must be a whole number"),
        ("--samples n", "For the value of that variable, write --samples $n."),
        ("--samples $nn", "$nn is not defined. Did you mean n?"),
        ("--samples {m}", "{m} cannot be worked out: NameError"),
        ("--samples {n", "A brace is not closed"),
        ("--samples: 20", "'--samples:' is not how an option is written."),
        ("-- samples 20", "'--' is not how an option is written."),
        ("--samples 2 --num_samples 3", "--samples is given twice."),
        ("--max 'val loss", "A quote is not closed: 'val loss"),
        ("--stop acc=0.9", "a rule such as 'accuracy>=0.95'"),
        ("--stop {'acc': 0.9}", "Put the dictionary {'acc': 0.9} in a variable"),
        ("--memory 4", "a size such as 500MB or 5GB"),
        ("--resources need", "Did you mean needs?"),
        ("--resources $needs", "takes the name of a variable, with no $ or braces"),
        ("--store ''", "--store must be a folder's path"),
        ("--wait=5", "--wait takes no value."),
        ("--scheduler BEST", "--scheduler must be fifo"),
    ],
)
def test_a_slip_gets_the_likely_fix(typed, message):
    with pytest.raises(DeclarationError, match=re.escape(message)):
        parse(f"demo {typed}")


@pytest.mark.parametrize(
    ("line", "rest"),
    [
        ("demo --samples 3 \\", "  --steps 4\n"),
        ("demo --samples \\ \r", "3 --steps 4\r\n"),
        ("demo --samples 3 \\  # few", "--steps 4 \\\n# that is all\n--seed 1\n"),
        ("demo", "    --samples 3  # few\n    # --new\n\n    --steps 4\n"),
    ],
)
def test_options_may_run_on_and_the_code_keeps_its_line_numbers(line, rest):
    joined, cell = join_continued(line, rest + "x = 1\n")

    parsed = parse(joined)
    assert (parsed.words, parsed.options["samples"], parsed.options["steps"]) == (["demo"], 3, 4)
    assert cell.split("\n").index("x = 1") == rest.count("\n")
    assert "--steps" not in cell


_PIECES = [*(option.flag for option in OPTIONS.values()), *" ='\"$\\#,.{}<>-", " ", "n", "1", "e", "$n", "{n}", EM_DASH]


@settings(derandomize=True, database=None, deadline=None, max_examples=500)
@given(st.lists(st.sampled_from(_PIECES) | st.text(max_size=2), max_size=10).map("".join))
def test_any_line_is_read_or_refused_in_words(text):
    try:
        parse(text)
    except DeclarationError as refusal:
        assert str(refusal)
