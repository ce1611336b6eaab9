"""Loading exports where tune_magic cannot be imported."""

import json
import os
import subprocess
import sys

_PRELUDE = """import json, pickle, runpy, sys
sys.modules["tune_magic"] = None
def load(folder, name="model"):
    return runpy.run_path(f"{folder}/load.py")["load"](name)
"""


def elsewhere(folder, expression, set_up=""):
    """The value of `expression` in a fresh process in `folder`, which has `load(export)` and none of our paths."""
    environment = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "KERAS_BACKEND")}
    code = f"{_PRELUDE}{set_up}\nprint(json.dumps({expression}))"
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def strict_json(path):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    return json.loads(path.read_text(), parse_constant=refuse)
