"""Times Fusile and its peers on the same workloads, in the same run. Start it with `python -m bench`."""
