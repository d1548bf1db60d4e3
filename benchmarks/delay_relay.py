"""`python delay_relay.py SECONDS PORT PORT`: passes frames between two network devices, late.

It stands in for netem, which many kernels lack, and ends when its standard input does.
"""

import os
import select
import socket
import sys
import time
from collections import deque

_ALL_PROTOCOLS = 3
_SOL_PACKET, _KEEP_OFFLOAD_HEADER, _IGNORE_OUTGOING = 263, 15, 23
_FORCE_RECEIVE_BUFFER = 33


def open_port(name: str) -> socket.socket:
    port = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    port.setsockopt(_SOL_PACKET, _KEEP_OFFLOAD_HEADER, 1)  # veth leaves checksums unfinished
    port.setsockopt(_SOL_PACKET, _IGNORE_OUTGOING, 1)
    port.setsockopt(socket.SOL_SOCKET, _FORCE_RECEIVE_BUFFER, 64 << 20)
    port.bind((name, _ALL_PROTOCOLS))
    return port


def main() -> None:
    delay, ports = float(sys.argv[1]), list(map(open_port, sys.argv[2:]))
    held: deque[tuple[float, socket.socket, bytes]] = deque()
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))  # a wire waits for no core
    print("ready", flush=True)
    while True:
        timeout = max(held[0][0] - time.monotonic(), 0) if held else None
        ready = select.select([sys.stdin.fileno(), *ports], [], [], timeout)[0]
        if sys.stdin.fileno() in ready:
            return
        for port, other in (ports, ports[::-1]):
            if port in ready:
                held.append((time.monotonic() + delay, other, port.recv(70_000)))
        while held and held[0][0] <= time.monotonic():
            _, port, frame = held.popleft()
            port.send(frame)


if __name__ == "__main__":
    main()
