"""Bytes from local disks and object stores. Nothing here knows about Parquet."""
