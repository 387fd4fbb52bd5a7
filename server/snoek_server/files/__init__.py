"""Finds models and their settings, in a folder or on the hub."""
