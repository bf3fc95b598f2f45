"""This checkpoint ships with dhpv. `save_pretrained` and `dhpv push` write the code itself."""

from dhpv.processing.processing_dhpv import DHPVProcessor
