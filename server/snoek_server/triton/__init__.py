"""Serving a repository that was laid out for Triton, by its config.pbtxt files."""
