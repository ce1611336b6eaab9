"""The `tune-magic` command."""
