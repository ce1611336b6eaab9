"""Every use of Ray Tune and RLlib. Nothing here is loaded until a user's code needs it."""
