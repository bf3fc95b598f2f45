"""DHPV describes a photo in a paragraph."""
