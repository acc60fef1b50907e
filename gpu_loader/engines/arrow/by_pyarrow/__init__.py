"""Columns that pyarrow decodes, and the way from its arrays to flat ones."""
