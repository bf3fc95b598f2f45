"""The `dhpv` command."""
