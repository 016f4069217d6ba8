"""The one exception that users are meant to see."""


class ZslmError(ValueError):
    """Bad input or a failed step, with a one-line message that names the cause."""
