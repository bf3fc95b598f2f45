"""A run: its folder, processes, checkpoints and models."""
