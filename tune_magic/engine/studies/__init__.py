"""What a run does for Optuna's studies: answering define-by-run trials, and taking over finished ones."""
