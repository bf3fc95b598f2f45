"""`dhpv demo`."""
