"""An entity and slot tagger from a few labelled sentences and raw text, by meta self-training."""

__version__ = "0.1.0"

from importlib import import_module
from typing import TYPE_CHECKING

from metast.data.example import Example, Span
from metast.data.messages import InputError
from metast.data.reading import read
from metast.training import demo, fit

if TYPE_CHECKING:
    from metast.method.self_training import Lesson
    from metast.tagger import Tagger

__all__ = ["Example", "InputError", "Lesson", "Span", "Tagger", "demo", "fit", "read"]

# These import torch, which takes seconds, so they load when first used.
_LAZY = {"Lesson": "metast.method.self_training", "Tagger": "metast.tagger"}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'metast' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
