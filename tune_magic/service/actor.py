"""The Ray actor that is a worker process."""

import ray

from tune_magic.worker.host import Host


class TrialWorker(Host):
    def __init__(self, temporary: str | None) -> None:
        super().__init__(ray.get_runtime_context().get_node_id(), ray.util.get_node_ip_address(), temporary)
