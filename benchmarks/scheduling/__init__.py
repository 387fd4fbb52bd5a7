"""Time the scheduler through a real server on loopback: `python -m benchmarks.scheduling`."""
