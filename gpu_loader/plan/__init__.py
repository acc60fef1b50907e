"""Which rows each rank reads, and when: integer arithmetic, with no I/O and no torch."""
