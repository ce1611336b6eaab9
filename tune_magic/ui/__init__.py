"""The panel, and its static stand-ins."""
