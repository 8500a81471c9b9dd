"""One way in which a delivery is unlike the earlier ones."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """One way in which a delivery is unlike the earlier ones.

    Attributes:
        column: The column, or None if it is about the whole delivery.
        sentence: What came, and what was expected. It holds no cell value.
        is_strong: Whether it blocks under `action="block"`.
    """

    column: str | None
    sentence: str
    is_strong: bool
    course: tuple[float, ...] = ()
    """The statistic in the latest deliveries, ending with this one. NaN is a value that is unknown."""
    usual: tuple[float, float] | None = None
    """The range in which it was expected."""
    value: str | None = None
    """The cell value that it is about, if there is one."""

    @property
    def in_full(self) -> str:
        """The sentence with its cell value, for where those may be shown."""
        return self.sentence if self.value is None else self.sentence.replace("a value is", f"“{self.value}” is", 1)


COURSE = 42
"""How many earlier deliveries a finding's course shows."""
