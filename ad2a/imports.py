"""Importing large libraries sooner."""

import gc
import importlib
import sys


def load(*modules: str) -> None:
    """Import with the garbage collector off. It would take a quarter of the time, to find nothing."""
    if missing := [name for name in modules if name not in sys.modules]:
        gc.disable()
        try:
            for name in missing:
                importlib.import_module(name)
        finally:
            gc.enable()
