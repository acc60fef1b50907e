"""Decode pieces of row groups into flat arrays."""
