"""Pages that are one file each, with no script and nothing to load. All text is escaped."""

import functools
from typing import Any


def render(template: str, **values: Any) -> str:
    return _environment().get_template(template).render(**values)


@functools.cache
def _environment() -> Any:
    import jinja2

    loader = jinja2.PackageLoader("dataraft_core.display")
    return jinja2.Environment(
        loader=loader, autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )


def save(page: str, path: str) -> str:
    """Write a page, and return its address."""
    from dataraft_core.storage.folder import split

    folder, name = split(path)
    folder.write(name, page.encode(errors="replace"))
    return folder.uri(name)
