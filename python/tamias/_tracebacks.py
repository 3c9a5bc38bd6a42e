"""The traceback of a user's exception, as lines for the error of its job."""

import os
import traceback

MOST_FRAMES = 20
MOST_CAUSES = 5


def users_frames(error: BaseException) -> list[str]:
    """The frames of `error` and of its causes that are not the package's own, innermost first."""
    ours = os.path.dirname(__file__) + os.sep
    lines = []
    cause: BaseException | None = error
    for _ in range(MOST_CAUSES):
        if cause is None:
            break
        if cause is not error:
            lines.append(f"caused by {type(cause).__name__}: {cause}")
        frames = [
            frame for frame in traceback.extract_tb(cause.__traceback__) if not frame.filename.startswith((ours, "<frozen"))
        ]
        lines += [f"  at {frame.name} ({frame.filename}:{frame.lineno})" for frame in frames[::-1][:MOST_FRAMES]]
        cause = cause.__cause__
    return lines
