"""From stored blocks to tensors."""
