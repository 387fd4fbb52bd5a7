"""What the tuned backends share: segments of nodes, planned for each shape over one arena."""
