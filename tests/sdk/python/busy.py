"""A program to kill, while it is in the middle of a call and has a child that outlives it."""

import os
import select
import sys

from cowfold import Sandbox
from target import SETTINGS

Sandbox(key="kept", **SETTINGS).files.write("note", "kept")
box = Sandbox(**SETTINGS)
if os.fork() == 0:
    select.select([sys.stdout], [], [])  # Until the test closes its end.
    os._exit(0)
box.start(["sleep", "601"])
box.run(["sleep", "602"])
