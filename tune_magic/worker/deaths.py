"""Reading Ray's account of why an actor is gone."""

_NODE_DEATH = ("node has died", "node was terminated", "node was preempted")


def is_node_death(error: BaseException) -> bool:
    """Ray says so only in words."""
    return any(words in str(error) for words in _NODE_DEATH)
