"""Which Parquet files an argument means."""
