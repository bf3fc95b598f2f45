"""Training: the stages, their rewards and the one loop that runs them."""

from .api import TrainingResult, train

__all__ = ["TrainingResult", "train"]
