"""Describe a data set from its footers, and say what would make it load better."""
