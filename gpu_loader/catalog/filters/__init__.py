"""Which rows a catalog keeps."""
