"""Building one window on a device."""
