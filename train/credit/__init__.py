"""Rewards, and the ways to credit words for them."""
