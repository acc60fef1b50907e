"""The Parquet format: footers, page headers, encodings, and the one way to open a file."""
