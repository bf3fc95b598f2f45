"""How a run stops before its end."""


class Interrupted(Exception):
    """The run has saved its state and stopped, as a signal asked."""
