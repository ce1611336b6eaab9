"""Our speed beside that of Ray Tune, Optuna and bare Ray: `make bench`."""
