"""Recipes, the model card template and the starter checkpoint."""
