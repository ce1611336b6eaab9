"""`ray start --block`, less the processes that tests have no use for. One of them asks cloud metadata addresses."""

import os
import sys

if __name__ == "__main__":
    import ray
    from ray._private.node import Node
    from ray.scripts.scripts import cli

    for starter in ("start_api_server", "start_monitor", "start_log_monitor"):
        assert hasattr(Node, starter)
        setattr(Node, starter, lambda *args, **kwargs: None)
    ray.__version__ = os.environ.get("PRETEND_RAY_VERSION", ray.__version__)
    cli(["start", "--block", "--disable-usage-stats", *sys.argv[1:]])
