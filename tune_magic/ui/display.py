"""Putting a panel in a cell's output, or its text where there is no notebook."""

from collections.abc import Callable

from tune_magic.client.handle import Handle
from tune_magic.client.waiting import notebook_shell
from tune_magic.ui import static
from tune_magic.ui.snapshot import ExperimentSource
from tune_magic.ui.view import Source


def show(source: Source) -> Callable[[], None]:
    """Returns a function that brings the output's saved form up to date."""
    if notebook_shell() is None:

        def write() -> None:
            print(static.to_text(source.read(0)))

        write()
        return write

    from IPython.display import display

    from tune_magic.ui.widget import Panel

    panel = Panel(source)
    output = display(panel, display_id=True)

    def refresh() -> None:
        view = source.read(0)
        live, metadata = panel._repr_mimebundle_()
        fallbacks = {"text/plain": static.to_text(view), "text/html": static.to_html(view)}
        output.update(live | fallbacks, metadata=metadata, raw=True)

    return refresh


def show_experiment(handle: Handle) -> Callable[[], None]:
    return show(ExperimentSource(handle))
