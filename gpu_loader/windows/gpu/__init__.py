"""Windows on a GPU."""
