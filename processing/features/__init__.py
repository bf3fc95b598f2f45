"""The feature cache's files, and imported feature files."""
