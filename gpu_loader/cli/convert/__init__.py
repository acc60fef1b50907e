"""Write any source as Parquet to keep."""
