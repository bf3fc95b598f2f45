"""`dhpv score`."""
