"""Plans and batches for PyTorch."""
