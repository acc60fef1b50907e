"""`python -m gpu_loader`, for running from a source tree."""

from gpu_loader.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
