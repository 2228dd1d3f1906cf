class UserError(Exception):
    """A mistake that the user can mend. Commands print its message, with no traceback."""
