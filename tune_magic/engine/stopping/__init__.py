"""Stopping a whole search: at a target, after trials with no gain, or on request."""
