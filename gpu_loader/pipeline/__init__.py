"""From windows to batches: prefetch, permute, stage to the device, slice."""
