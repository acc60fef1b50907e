"""What `gpu-loader doctor` looks at: the ranks, the libraries and the engines."""
