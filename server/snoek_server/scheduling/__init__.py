"""Who runs when, and with whom. All of it is used from the server's one event loop."""
