"""Plays plans on a GPU, through CuPy, cuBLASLt and cuDNN."""
