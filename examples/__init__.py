"""Programs that show Fusile at work. Start one with `python -m examples.<name>`."""
