"""What a command is given to deliver, in place of what its project declares."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from dataraft_core.cli.console import option
from dataraft_core.errors import DefinitionError


@dataclass(frozen=True)
class Given:
    data: str | None = None
    members: Sequence[str] | None = None
    sources: Sequence[str] | None = None
    upstream: bool = True

    def __bool__(self) -> bool:
        return bool(self.data or self.members or self.sources)

    def arguments(self) -> dict[str, Any]:
        """Return it as arguments of `run`."""
        sources = {}
        for text in self.sources or ():
            name, _, path = text.partition("=")
            if not path or name in sources:
                raise DefinitionError(f"--source takes NAME=PATH, and each name once, unlike {text!r}.")
            sources[name] = path
        members = self.members or None
        return {"data": self.data, "members": members, "sources": sources or None, "upstream": self.upstream}

    def words(self) -> list[object]:
        """Return it as options, for a command that is suggested."""
        named = [("--member", id) for id in self.members or ()] + [("--source", text) for text in self.sources or ()]
        words = [word for name, value in (("--data", self.data), *named) for word in option(name, value)]
        return words if self.upstream else [*words, "--no-upstream"]
