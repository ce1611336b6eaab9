import re

import pytest

from tests.support import ROOT
from tests.support.kernel import Kernel
from tune_magic.model.settings.options import OPTIONS
from tune_magic.model.settings.verbs import VERBS
from tune_magic.model.spaces.distributions import CONSTRUCTORS

FLAGS = {option.flag for option in OPTIONS.values()}


@pytest.fixture(scope="module")
def idle_kernel():
    with Kernel() as kernel:
        yield kernel


def test_the_question_mark_documents_every_option_and_verb(idle_kernel):
    reply = idle_kernel.client.execute("%%tune?", reply=True, timeout=60)

    text = reply["content"]["payload"][0]["data"]["text/plain"]
    assert set(re.findall(r"^  (--[a-z-]+) .*\w", text, re.MULTILINE)) == FLAGS
    assert set(re.findall(r"^  ([a-z]+) .*\w", text, re.MULTILINE)) == set(VERBS)


@pytest.mark.parametrize(
    ("typed", "completed"),
    [
        ("%%tune demo --sa|\nx = 1", ["%%tune demo --samples\nx = 1"]),
        ("%%tune demo --time-b| --wait", ["%%tune demo --time-budget --wait"]),
        ("%%tune demo --scheduler fi|", ["%%tune demo --scheduler fifo"]),
        ("%%tune demo --run wait_f|", ["%%tune demo --run wait_for_file"]),
        ("%%tune ml|", ["%%tune mlp-wide"]),
        ("%tune re|", ["%tune refit", "%tune restore", "%tune resume", "%tune retry"]),
        ("%tune show |", ["%tune show cnn", "%tune show mlp-wide"]),
        ("x = 1\n%tune kill mlp-|", ["x = 1\n%tune kill mlp-wide"]),
        ("%%tune demo\nwait_f|", ["%%tune demo\nwait_for_file"]),
    ],
)
def test_tab_completes_flags_verbs_and_experiment_names(idle_kernel, store, typed, completed):
    for name in ("cnn", "mlp-wide"):
        (store / name).mkdir(parents=True)
        (store / name / "experiment.db").touch()
    idle_kernel.run(f"%env TUNE_MAGIC_STORE={store}")
    code = typed.replace("|", "")

    reply = idle_kernel.client.complete(code, typed.index("|"), reply=True, timeout=60)["content"]

    offered = [code[: reply["cursor_start"]] + match + code[reply["cursor_end"] :] for match in reply["matches"]]
    assert sorted(offered) == completed


def test_the_manual_names_every_option_verb_and_distribution():
    page = (ROOT / "docs/reference/magics.md").read_text()

    assert set(re.findall(r"`(--[a-z-]+)", page)) >= FLAGS
    assert set(re.findall(r"`%tune ([a-z]+)", page)) == set(VERBS)
    assert set(re.findall(r"`(\w+)\(", page)) >= set(CONSTRUCTORS)
