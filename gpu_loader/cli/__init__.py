"""The `gpu-loader` command: one module per subcommand, each with `configure` and `run`."""
