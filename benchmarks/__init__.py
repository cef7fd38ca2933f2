"""Speed, measured against peers and targets: `python -m benchmarks --help`."""
