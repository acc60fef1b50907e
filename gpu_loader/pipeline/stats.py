"""What a loader has done so far."""

from dataclasses import dataclass


@dataclass
class Stats:
    """This rank's totals over all passes."""

    rows: int = 0
    """Rows handed out, without filler rows."""
    batches: int = 0
    bytes: int = 0
    """Compressed Parquet bytes behind the windows that were reached."""
    wait_seconds: float = 0.0
    """How long the training loop stood waiting for a window to be decoded."""
    engine: str = ""
    engine_reason: str = ""
    next_seconds: float = 0.0
    """The whole time spent in `next()`: waiting, slicing batches and running `transform`."""
    uploaded_bytes: int = 0
    """Bytes copied to the device for the windows that were reached, apart from those that cuDF is given."""
    resident_hits: int = 0
    """Rows of the windows that were reached which were resident, and so were neither read nor decoded."""
    resident_bytes: int = 0
    """What the resident rows take now."""
