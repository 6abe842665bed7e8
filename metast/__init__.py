"""An entity and slot tagger from a few labelled sentences and raw text, by meta self-training."""

__version__ = "0.1.0"

from importlib import import_module
from typing import TYPE_CHECKING

from metast.cvt_training import fit_cvt
from metast.data.example import Example, Span
from metast.data.messages import InputError
from metast.data.reading import read
from metast.data.sentences import Sentence
from metast.training import demo, fit

if TYPE_CHECKING:
    from metast.cvt_model import CVTModel
    from metast.method.self_training import Lesson
    from metast.tagger import Tagger

__all__ = [
    "CVTModel",
    "Example",
    "InputError",
    "Lesson",
    "Sentence",
    "Span",
    "Tagger",
    "demo",
    "fit",
    "fit_cvt",
    "read",
]

# These import torch, which takes seconds, so they load when first used.
_LAZY = {
    "CVTModel": "metast.cvt_model",
    "Lesson": "metast.method.self_training",
    "Tagger": "metast.tagger",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'metast' has no attribute {name!r}")
    return getattr(import_module(_LAZY[name]), name)
