"""Errors that end a command with one message and no traceback."""

import traceback


class UserError(Exception):
    """Something stopped the command, and the message says what."""

    exit_status = 1


class InputError(UserError):
    """The user's arguments, settings or files are wrong. The message names the cause and the cure."""

    exit_status = 2


class Stopped(UserError):
    """The job had to end before its run did. Nothing is lost: the same command continues it."""

    exit_status = 75


def reason_for(error: Exception) -> str:
    """Says in a few lines, without a traceback, why importing the user's code failed."""
    if isinstance(error, InputError):
        return str(error)
    return "".join(traceback.format_exception_only(error)).strip()
