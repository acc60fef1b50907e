"""Support for compiled code: compiling it, the instructions that numba lacks, and hashing."""
