"""The pure heart: declarations, trials and the state machine. No Ray, clock, thread or file."""
