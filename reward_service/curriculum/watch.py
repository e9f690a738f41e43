"""Alerts: each sign of gaming against the run's own start."""

from collections.abc import Mapping

from pydantic import BaseModel

from rcrl_client.schemas import Alert


class Watch(BaseModel):
    start: dict[str, float] = {}
    alerts: list[Alert] = []

    def observe(self, step: int, signs: Mapping[str, float], groups: int) -> None:
        """Take in one finished step's mean signs."""
        if "length" in signs:
            start = self.start.setdefault("length", signs["length"])
            if signs["length"] > 3 * start and not self.alerts:
                message = f"Mean length went from {start:.0f} to {signs['length']:.0f} characters."
                self.alerts.append(Alert(name="length_growth", message=message, step=step))
