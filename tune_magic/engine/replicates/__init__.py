"""Running a config again on other seeds: for every config with `--repeats`, and for the leaders with `confirm`."""
