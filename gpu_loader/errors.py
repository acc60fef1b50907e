"""Everything that the package raises or warns with."""

__all__ = [
    "ArgumentError",
    "ColumnError",
    "DataError",
    "DeviceError",
    "FileError",
    "LoaderError",
    "LoaderWarning",
    "StateError",
    "WorldError",
]


class LoaderError(Exception):
    """Base of every error that the package raises."""


class ArgumentError(LoaderError, ValueError):
    """An argument is wrong, alone or together with another."""


class FileError(LoaderError):
    """A file cannot be found, reached or decoded, or has changed since it was scanned."""


class ColumnError(LoaderError):
    """A column is unknown, differs between files, or does not suit its options."""


class DataError(LoaderError):
    """A value cannot reach its output type unchanged."""


class WorldError(LoaderError):
    """The rank or size is unclear, or the ranks disagree."""


class DeviceError(LoaderError):
    """The device or the engine is missing, or has run out of memory."""


class StateError(LoaderError):
    """A checkpoint does not fit this loader."""


class LoaderWarning(UserWarning):
    """Something was done that the caller may not expect."""


def unknown_column(name: str, message: str) -> ColumnError:
    """One that carries the name, so that whoever knows where the column went can add to the message."""
    error = ColumnError(message)
    vars(error)["unknown"] = name
    return error
