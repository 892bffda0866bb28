"""No line that a person or an agent writes is lost, whatever else happens: see harness.histories.

COWFOLD_HISTORIES says how many to play, and COWFOLD_FIRST_HISTORY from which seed.
"""

import os

import pytest

from harness.histories import History

HISTORIES = int(os.environ.get("COWFOLD_HISTORIES", 16))
FIRST = int(os.environ.get("COWFOLD_FIRST_HISTORY", 0))
STEPS = 16


@pytest.mark.images()
@pytest.mark.parametrize("seed, identity", [
    (seed, ["root", "user"][seed % 2]) for seed in range(FIRST, FIRST + HISTORIES)
], indirect=["identity"])
def test_no_line_is_lost(cowfold, machine, seed):
    History(cowfold, machine, seed).play(STEPS)
