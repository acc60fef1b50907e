"""Sizes past which input is refused at once, as it is more likely damaged than meant."""

MAX_COLUMNS = 100_000
MAX_FOOTER_BYTES = 256 * 2**20
MAX_NESTING = 32
MAX_ROWS = 2**56
