"""This is the base of all that the store holds."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """This is part of the stored format: add fields with defaults, and never change what an existing one means.

    A record is read back exactly as it was written. Cleaning belongs to the tools' inputs.
    """

    model_config = ConfigDict(defer_build=True)
