"""Running Optuna's objective functions."""
