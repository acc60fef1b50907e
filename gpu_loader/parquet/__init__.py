"""The Parquet format: footers, page headers, checksums, encodings, and the one way to open a file."""
