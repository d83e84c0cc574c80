"""Runs PyTorch and Paddle models for cargo-trtbench. It computes no statistics of its own."""
