"""Seeding an attempt's training."""
