"""Tuning and calibrating the default judge."""
