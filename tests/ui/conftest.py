from tests.ui.stage import browser, page, stage

__all__ = ["browser", "page", "stage"]
