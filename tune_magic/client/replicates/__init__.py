"""What the API shows of replicates."""
