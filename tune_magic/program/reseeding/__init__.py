"""Getting a replicate's fresh seed into code that fixes its own."""
