"""Many connections at once, and what they leave in memory."""

import re
import socket
from pathlib import Path

BURST = 200 << 10

# Opens COUNT connections, has each echo a burst, says so, and closes them at a line of input.
CLIENT = f"""
import socket, sys
host, port, count = sys.argv[1:]
peers = [socket.create_connection((host, int(port))) for _ in range(int(count))]
for peer in peers:
    peer.sendall(bytes({BURST}))
    assert len(peer.recv({BURST}, socket.MSG_WAITALL)) == {BURST}
print(flush=True)
input()
"""

# The same as echo_burst, on port 8000.
SERVER = f"""
import selectors, socket
listener = socket.create_server(("127.0.0.1", 8000), backlog=4096)
watched = selectors.EpollSelector()
watched.register(listener, selectors.EVENT_READ)
print(flush=True)
while True:
    for key, _ in watched.select():
        if key.fileobj is listener:
            watched.register(listener.accept()[0], selectors.EVENT_READ)
        elif burst := key.fileobj.recv({BURST}, socket.MSG_WAITALL):
            key.fileobj.sendall(burst)
        else:
            watched.unregister(key.fileobj).fileobj.close()
"""


def echo_burst(peer: socket.socket) -> None:
    peer.sendall(peer.recv(BURST, socket.MSG_WAITALL))
    peer.recv(1)


def held_memory(machine) -> int:
    """Returns the bytes of anonymous memory that cowfold's own processes have now."""
    total = 0
    for process in machine.processes():
        try:
            status = Path(f"/proc/{process.pid}/status").read_text()
        except OSError:
            continue
        if process.comm.startswith("cowfold") and (found := re.search(r"RssAnon:\s+(\d+)", status)):
            total += int(found[1]) << 10
    return total
