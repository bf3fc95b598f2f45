"""Photos to regions, text to sentences and ids, files to datasets."""
