"""A loaded PyTorch model, with what is known of its inputs and outputs."""
