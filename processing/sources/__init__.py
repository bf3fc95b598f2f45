"""Users' files to a `DatasetDict`."""
