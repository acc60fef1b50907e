"""What the caller asks for (`Column`, `Stack`, `Keyed`), and its resolution against a schema."""

from gpu_loader.columns.options import Vocab
from gpu_loader.columns.specs import Column, Columns, Keyed, Stack

__all__ = ["Column", "Columns", "Keyed", "Stack", "Vocab"]
