"""What a user gets from a wheel, an sdist and a git URL.

Set TUNE_MAGIC_INSTALLS to a folder to keep the environments there. A later run uses them again, and needs no network.
"""

import json
import os
import shutil
import tarfile
import zipfile
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support.browser import chromium_page
from tests.support.installation import ROOT, install
from tests.support.lab import jupyter_lab

pytestmark = [pytest.mark.install, pytest.mark.timeout(1200)]
PATIENCE = 180_000
SOURCES = ["wheel", "sdist", "git"]
TEST_TOOLS = {"coverage", "hypothesis", "mypy", "nbval", "papermill", "playwright", "pytest", "ruff"}
FRAMEWORKS = {"jax", "keras", "tensorflow", "torch", "xgboost", "xgboost-cpu"}
FOR_EXTRAS = {"cmaes", "gymnasium", "jupyterlab", "scikit-learn", "scipy"}
SCRIPT = """
import tune_magic as tune

def train(config):
    return {"score": -abs(config["x"])}

experiment = tune.run(train, {"x": tune.uniform(-1, 1)}, metric="score", mode="max", samples=12, search="tpe").wait()
print(list(experiment.results().state))
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    folder = Path(os.environ.get("TUNE_MAGIC_INSTALLS") or tmp_path_factory.mktemp("installs")).resolve()
    return lambda source, extra="": install(folder / f"{source}-{extra or 'base'}", source, extra)


@pytest.fixture
def in_use(installed, own_runner):
    """Like `installed`, and ends the installation's runner afterwards."""
    used = []
    yield lambda *arguments: used.append(installed(*arguments)) or used[-1]
    for installation in used:
        installation.run("tune-magic", "shutdown")


def packages(installation):
    return {package["name"].lower() for package in json.loads(installation.run("pip", "list", "--format=json"))}


def listed(installation, folder):
    found = json.loads(installation.run("tune-magic", "list", "--json", cwd=folder))
    return [(experiment["name"], experiment["state"], experiment["total"]) for experiment in found["experiments"]]


def files_in(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


def test_the_wheel_alone_brings_only_what_it_needs(installed):
    names = packages(installed("wheel"))

    assert "ray" in names
    assert names & (TEST_TOOLS | FRAMEWORKS | FOR_EXTRAS) == set()


def test_the_wheel_holds_only_the_package_the_extension_and_the_licences(installed):
    (path,) = (installed("wheel").folder / "dist").iterdir()
    with zipfile.ZipFile(path) as wheel:
        names = [Path(name).parts for name in wheel.namelist()]

    assert {parts[0].rpartition(".")[2] for parts in names} == {"tune_magic", "data", "dist-info"}
    assert {parts[2] for parts in names if parts[1] == "licenses"} == {"LICENSE", "THIRD-PARTY-NOTICES"}
    assert [parts for parts in names if "__pycache__" in parts] == []


def test_the_sdist_holds_the_sources_and_no_by_products(installed):
    (path,) = (installed("sdist", "tutorials").folder / "dist").iterdir()
    with tarfile.open(path) as sdist:
        parts = {part for name in sdist.getnames() for part in Path(name).parts}

    assert {"LICENSE", "THIRD-PARTY-NOTICES", "package-lock.json", "01_quickstart.ipynb", "conftest.py"} <= parts
    assert parts & {".git", ".hypothesis", ".venv", "__pycache__", "node_modules", "staging", "tune_results"} == set()


@pytest.mark.parametrize("source", SOURCES)
def test_every_file_of_the_package_is_installed_with_no_test_tool_or_framework(installed, source):
    installation = installed(source, "tutorials")
    package = Path(installation.run("python", "-c", "import tune_magic; print(*tune_magic.__path__)").strip())

    assert shutil.which("node", path=installation.path) is None
    assert package.is_relative_to(installation.folder)
    assert (package / "py.typed").is_file()
    assert files_in(package) == files_in(ROOT / "tune_magic")
    assert packages(installation) & (TEST_TOOLS | FRAMEWORKS) == set()
    installation.run("pip", "check")


def test_the_wheel_alone_runs_an_experiment(in_use, tmp_path):
    installation = in_use("wheel")

    assert installation.run("python", "-c", SCRIPT, cwd=tmp_path) == f"{['DONE'] * 12}\n"
    assert listed(installation, tmp_path) == [("train", "DONE", 12)]
    assert "none found" in installation.run("tune-magic", "doctor", cwd=tmp_path)


@pytest.mark.browser
@pytest.mark.parametrize("source", SOURCES)
def test_the_quickstart_runs_in_jupyterlab_and_shows_in_the_sidebar(in_use, source, tmp_path, monkeypatch):
    installation = in_use(source, "tutorials")
    name = Path(shutil.copy(ROOT / "notebooks" / "01_quickstart.ipynb", tmp_path)).name

    with chromium_page() as page:
        installation.enter(monkeypatch)
        with jupyter_lab(tmp_path, {}, python=installation.python) as lab:
            lab.open(page, name)
            for command in ("clear-all-cell-outputs", "run-all-cells"):
                page.evaluate("command => window.jupyterapp.commands.execute(`notebook:${command}`)", command)
            outputs = [output for cell in lab.save(page, name).cells for output in cell.get("outputs", ())]

            assert [output for output in outputs if output.output_type == "error"] == []
            assert "at least 95% right: True" in "".join(output.get("text", "") for output in outputs)
            expect(page.locator(".jp-Cell .tm-state").first).to_contain_text("DONE", timeout=PATIENCE)
            page.get_by_role("tab", name="Experiments").click(timeout=PATIENCE)
            sidebar = page.locator(".tm-sidebar")
            expect(sidebar.get_by_role("button", name="Open mlp", exact=True)).to_be_visible(timeout=PATIENCE)
            expect(sidebar).to_contain_text("40 of 40 trials finished", timeout=PATIENCE)

    assert listed(installation, tmp_path) == [("mlp", "DONE", 40)]
    doctor = json.loads(installation.run("tune-magic", "doctor", "--json", cwd=tmp_path))
    assert doctor["problems"] == []
    assert Path(doctor["extension"]).is_relative_to(installation.folder)
