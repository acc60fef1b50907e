"""Delimited text and JSON Lines. DuckDB finds the fields, and their types are decided here."""
