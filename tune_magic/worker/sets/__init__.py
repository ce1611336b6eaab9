"""Worker sets: remote helpers that a trial drives, and that are replaced when they fail."""
