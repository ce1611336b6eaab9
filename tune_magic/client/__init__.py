"""The Python API: declaring experiments, reading them and sending them commands."""
