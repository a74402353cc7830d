"""Models as their libraries ship them, in inference and in training. Start it with `python -m bench.zoo`."""
