"""What outlives a request: tickets and sequences."""
