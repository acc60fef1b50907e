"""The bytes that a pass reads, from local or remote files that must not have changed since the scan."""
