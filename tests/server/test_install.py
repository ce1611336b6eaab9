import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.mark.slow
def test_one_install_enables_both_halves_with_no_node(tmp_path):
    install = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--ignore-installed", "--retries=1"]
    environment = {**os.environ, "PATH": ""}
    done = subprocess.run([*install, "--prefix", tmp_path, ROOT], env=environment, capture_output=True, text=True)
    if "No matching distribution found for hatchling" in done.stderr and os.environ.get("TUNE_MAGIC_NO_SKIP") != "1":
        pytest.skip("There is no package index to fetch the build back end from.")
    assert done.returncode == 0, done.stderr

    config = json.loads((tmp_path / "etc/jupyter/jupyter_server_config.d/tune_magic.json").read_text())
    assert config["ServerApp"]["jpserver_extensions"] == {"tune_magic": True}
    extension = tmp_path / "share/jupyter/labextensions/tune-magic"
    entry = json.loads((extension / "package.json").read_text())["jupyterlab"]["_build"]["load"]
    assert (extension / entry).is_file()
