"""Who is calling: for warnings that point at the user's line, and for other libraries' habits."""

import sys
import traceback
import warnings
from typing import Any


def warn_caller(message: str, category: type[Warning] = UserWarning) -> None:
    """Warn at the first frame outside dsparse and torch."""
    frame, level = sys._getframe(), 1
    while frame.f_back:
        if frame.f_globals.get("__name__", "").partition(".")[0] not in ("dsparse", "torch"):
            break
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def is_called_by(function: Any, package: str) -> bool:
    """Whether the caller was called by `function`, and that by code in `package`."""
    frame = sys._getframe(1).f_back
    if frame is None or frame.f_code is not function.__code__ or frame.f_back is None:
        return False
    return str(frame.f_back.f_globals.get("__name__")).partition(".")[0] == package


def is_within(package: str, function: str) -> bool:
    """Whether a function of that name in `package` is running in this thread."""
    return any(
        frame.f_code.co_name == function and frame.f_globals["__name__"].startswith(package)
        for frame, _ in traceback.walk_stack(sys._getframe(1))
    )


def detached(tensor: Any) -> Any:
    """A torch tensor without its history. Warns if torch would have recorded its gradient."""
    if tensor.requires_grad and sys.modules["torch"].is_grad_enabled():
        warn_caller(
            "A torch tensor requires a gradient, but none flows back through a dsparse.Tensor, so "
            "it is detached. Use torch.no_grad() or detach() to say that none is needed."
        )
    return tensor.detach()
