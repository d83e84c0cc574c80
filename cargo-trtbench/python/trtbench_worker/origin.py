"""Where a PyTorch or Paddle model comes from."""
