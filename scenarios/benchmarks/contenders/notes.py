"""The type of the structured answer."""

from pydantic import BaseModel


class Notes(BaseModel):
    notes: list[str]
