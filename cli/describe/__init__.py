"""`dhpv describe`."""
