"""The labeller, studied on cached features: `python -m benchmarks.study --help`."""
