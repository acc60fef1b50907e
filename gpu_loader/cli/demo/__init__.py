"""What `gpu-loader demo` runs: made-up clicks, a choice of features, a small DLRM and its training."""
