"""Models that are a Python function, each in processes of its own."""
