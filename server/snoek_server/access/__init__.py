"""Who may call: keys, origins and certificates."""
