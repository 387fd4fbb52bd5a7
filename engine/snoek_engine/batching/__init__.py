"""Run many requests as one, where that can be shown not to change their answers."""
