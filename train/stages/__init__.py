"""The five stages of training."""
