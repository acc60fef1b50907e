"""Windows in host memory."""
