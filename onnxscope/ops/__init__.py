"""Kernels: plain functions over an array module, by family. Importing a family registers it.

A kernel never modifies an operand, touches tensors only through `xp`, and knows nothing of
events, devices or precision. docs/architecture.md has the rules in full.
"""

import importlib
import pkgutil

for _family in pkgutil.walk_packages(__path__, f"{__name__}."):
    importlib.import_module(_family.name)
