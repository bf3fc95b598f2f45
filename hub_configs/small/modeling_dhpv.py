"""This checkpoint ships with dhpv. `save_pretrained` and `dhpv push` write the code itself."""

from dhpv.modeling_dhpv import DHPVModel
