"""Where searchers, the user's scheduler and callbacks run: in processes of their own, beside the runner."""
