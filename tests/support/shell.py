import atexit
import textwrap

from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

from tests.support.waiting import GATE


class Notebook:
    def __init__(self, capsys):
        self._capsys = capsys
        self._start()

    def _start(self):
        config = Config({"HistoryManager": {"enabled": False}, "InteractiveShell": {"colors": "nocolor"}})
        self.shell = InteractiveShell.instance(config=config)
        self.run("%load_ext tune_magic" + GATE)

    def close(self):
        atexit.unregister(self.shell.atexit_operations)  # It collects garbage, which for hundreds takes minutes.
        InteractiveShell.clear_instance()

    def restart(self):
        """Forget every variable, as a new kernel would."""
        self.close()
        self._start()

    def run(self, source):
        """Run a cell and return what it printed. Raises what it raised."""
        self._capsys.readouterr()
        result = self.shell.run_cell(textwrap.dedent(source).lstrip("\n"), store_history=True)
        printed = self._capsys.readouterr()
        result.raise_error()
        return printed.out + printed.err

    def __getitem__(self, name):
        return self.shell.user_ns[name]

    def __setitem__(self, name, value):
        self.shell.user_ns[name] = value

    def __contains__(self, name):
        return name in self.shell.user_ns
