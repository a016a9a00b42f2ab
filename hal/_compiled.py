"""Explain the failure when `import hal` finds the source folder, which holds no extensions."""

import os
from importlib.util import find_spec

if find_spec("hal.runtime.tuning") is None:
    raise ImportError(
        f"hal was imported from {os.path.dirname(__file__)}, which holds its sources but not its "
        "compiled modules. Install it with `pip install .`, then start Python in another folder, "
        "or with -P, so that the sources do not hide the installed package."
    )
