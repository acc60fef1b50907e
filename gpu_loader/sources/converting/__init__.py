"""Tables that are not Parquet, turned into Parquet before the catalog sees them."""
