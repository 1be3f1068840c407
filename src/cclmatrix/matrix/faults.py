"""Collects what is wrong with one matrix file, so that all of it is reported at once."""

from __future__ import annotations

from dataclasses import dataclass, field

from cclmatrix.errors import Place, Problem


@dataclass
class Faults:
    errors: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    incomplete: bool = False  # a wrong part was left out

    def refuse(self, place: Place, cause: str) -> None:
        self.errors.append(Problem(place, cause))

    def drop(self, place: Place, cause: str) -> None:
        """Refuse a part that the rest of the reading must do without."""
        self.refuse(place, cause)
        self.incomplete = True

    def miss(self, place: Place, cause: str, *, certain: bool = False) -> None:
        """Refuse an absence, unless an earlier error may be what caused it."""
        if certain or not self.incomplete:
            self.refuse(place, cause)

    def warn(self, place: Place, cause: str) -> None:
        self.warnings.append(Problem(place, cause))
