"""Runs PyTorch, Paddle and `tensorrt-py` benchmarks for the cargo-trtbench plugin.

The worker returns single times, and the plugin computes the statistics. It must run on Python 3.10.
"""
