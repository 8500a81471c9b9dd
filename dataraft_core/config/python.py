"""Loading users' Python: a project's file or module, and the objects that YAML names as `module:name`."""

import contextlib
import functools
import importlib
import runpy
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dataraft_core.definition.pandera import is_pandera
from dataraft_core.errors import DefinitionError, explain

_ABOUT_CODE = (AttributeError, ImportError, NameError, TypeError)
"""Their text names parts of the program. That of other exceptions may hold data or a credential."""


def names_in_file(path: Path) -> dict[str, Any]:
    with _loading(path.name, path.parent):
        return runpy.run_path(str(path), run_name="dataraft_project")


def names_in_module(name: str, folder: Path) -> dict[str, Any]:
    with _loading(name, folder):
        module = importlib.import_module(name)
    neighbour = folder.joinpath(*name.split(".")).with_suffix(".py")
    if neighbour.is_file() and neighbour.resolve() != Path(getattr(module, "__file__", None) or "").resolve():
        raise DefinitionError(f"Another module called {name} is already loaded. Give {neighbour.name} another name.")
    return vars(module)


def named_object(reference: str, options: dict[str, Any] | None, folder: Path) -> Any:
    """The object `module:name`. A class, or anything that is given `options`, is called to make it."""
    module, _, name = reference.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *name.split("."))):
        raise DefinitionError(f"{reference!r} must be written as module:name, such as steps:tidy.")
    names, (first, *rest) = names_in_module(module, folder), name.split(".")
    if first not in names:
        raise DefinitionError(f"The module {module} has nothing called {first}.")
    with _loading(reference, folder):
        found = functools.reduce(getattr, rest, names[first])
        if (isinstance(found, type) and not is_pandera(found)) or options is not None:
            return found(**options or {})
        return found


@contextlib.contextmanager
def _loading(what: str, folder: Path) -> Iterator[None]:
    """Put the folder on the import path, and raise the block's errors as `DefinitionError`.

    The folder stays on the import path, since a function may import its neighbours only when it is called.
    """
    if str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    importlib.invalidate_caches()
    try:
        yield
    except Exception as error:
        place = _place(error, folder) or what
        if isinstance(error, DefinitionError):
            raise DefinitionError(*(f"{place}: {problem}" for problem in error.problems)) from error
        reason = explain(error)
        if isinstance(error, SyntaxError) and error.msg:
            reason = f"{type(error).__name__}: {error.msg}"
        elif isinstance(error, _ABOUT_CODE) and str(error):
            reason = f"{type(error).__name__}: {error}"
        raise DefinitionError(f"{place}: {reason}") from error


def _place(error: Exception, folder: Path) -> str | None:
    """The innermost line of the user's own code."""
    places = [(frame.filename, frame.lineno) for frame in traceback.extract_tb(error.__traceback__)]
    if isinstance(error, SyntaxError):
        places.append((error.filename or "", error.lineno))
    for file, line in reversed(places):
        path = Path(file)
        if path.is_relative_to(folder) and not {"site-packages", "dataraft_core"} & set(path.relative_to(folder).parts):
            return f"{file}, line {line}"
    return None
