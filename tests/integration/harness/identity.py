"""The three ways to start cowfold. The users exist only in a test's mount namespace."""

from dataclasses import dataclass
from typing import Optional

import pytest


@dataclass(frozen=True)
class Identity:
    name: str
    login: str
    uid: int  # also the gid
    subids: Optional[range] = None

    def command(self, *argv):
        """Returns argv prefixed so that root can run it as this identity, keeping the pid."""
        drop = ["setpriv", f"--reuid={self.uid}", f"--regid={self.uid}", "--init-groups"]
        return [*(drop if self.uid else []), *argv]


IDENTITIES = {
    identity.name: identity
    for identity in [
        Identity("root", "root", 0),
        Identity("user", "ranged", 52001, range(400000, 465536)),
        Identity("single", "single", 52002),
    ]
}


def as_identity(*names):
    """Decorator: runs a test once as each of "root", "user" (subuids) or "single" (one id)."""
    return pytest.mark.parametrize("identity", names, indirect=True)


every_identity = as_identity(*IDENTITIES)
