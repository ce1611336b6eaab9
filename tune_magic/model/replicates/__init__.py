"""Replicates, which run a trial's config again on another seed: their records, and what their scores show."""
