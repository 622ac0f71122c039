"""Starting a command quickly."""

import gc
import sys
from importlib import import_module
from types import ModuleType


def import_quickly(name: str) -> ModuleType:
    """Imports a module with the garbage collector off, and freezes what it made.

    A library's objects are never garbage, yet the collector would search them again and again, and
    once more on exit. With Prefect and DVC, that takes about a second.
    """
    if name not in sys.modules and gc.isenabled():
        gc.disable()
        try:
            import_module(name)
        finally:
            gc.freeze()
            gc.enable()
    return import_module(name)
