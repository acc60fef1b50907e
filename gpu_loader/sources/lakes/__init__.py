"""Delta and Iceberg tables. Their own libraries say which files are live, and which rows are deleted."""
