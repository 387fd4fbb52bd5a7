"""The CUDA backend. Lowering and planning need no GPU; only `runtime/` imports CUDA libraries."""
