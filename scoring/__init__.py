"""Caption tokenization, n-gram metrics and their `evaluate` modules."""
