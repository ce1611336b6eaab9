"""Writing a hint as its reader would type it: as Python, or as a verb of `%tune` or of the `tune-magic` command."""

from typing import NamedTuple


class HintSpelling(NamedTuple):
    prompt: str = ""
    """What a verb follows. It is empty for a call in Python."""

    def name(self, option: str) -> str:
        return f"--{option}" if self.prompt else option

    def given(self, option: str, value: object) -> str:
        if not self.prompt:
            return f"{option}={value!r}"
        return f"--{option}" if value is True else f"--{option} {value}"

    def refit(self, experiment: str, values: str = "") -> str:
        return f"{self.prompt} refit {experiment} {values}".rstrip() if self.prompt else f"refit({values})"
