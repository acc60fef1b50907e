"""One pass over the rows, shared among ranks, that finds vocabularies, scales and bins."""
