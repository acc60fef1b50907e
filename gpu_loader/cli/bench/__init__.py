"""The benchmark behind `gpu-loader bench`."""
