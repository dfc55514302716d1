"""The one exception that is the user's to fix."""


class UserError(ValueError):
    """Bad input. The message names the cause, so the command line prints it with no traceback."""
