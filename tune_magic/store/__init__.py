"""The experiment folder: database, checkpoints, logs and lock."""
