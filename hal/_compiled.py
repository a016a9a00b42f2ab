"""Load the compiled modules, and explain the failure when `import hal` finds only their sources."""

import os
from importlib import import_module

try:
    import_module("hal._extensions")
except ModuleNotFoundError:
    raise ImportError(
        f"hal was imported from {os.path.dirname(__file__)}, which holds its sources but not its "
        "compiled modules. Install it with `pip install .`, then start Python in another folder, "
        "or with -P, so that the sources do not hide the installed package."
    ) from None
