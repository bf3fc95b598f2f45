"""Training: the stages, their rewards and the one loop that runs them."""
