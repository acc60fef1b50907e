"""Find the files, read their footers and unify their schemas."""

from gpu_loader.catalog.catalog import Catalog
from gpu_loader.catalog.filters.fetching import Fetcher, Opened, Request
from gpu_loader.catalog.groups import RowGroups
from gpu_loader.catalog.schema.file_schema import Location
from gpu_loader.catalog.schema.leaves import Leaf

__all__ = ["Catalog", "Fetcher", "Leaf", "Location", "Opened", "Request", "RowGroups"]
