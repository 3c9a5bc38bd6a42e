"""PyFlink's types of the DataStream API. Each can be imported, and is refused where it is used."""

from tamias import _refusals


def __getattr__(name: str) -> _refusals.Refused:
    return _refusals.stand_in(__name__, name, _refusals.NO_DATA_STREAM)
