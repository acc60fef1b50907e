"""Each file's columns, and the one schema that all the files share."""
