"""`python delay_relay.py SECONDS FROM TO`: passes frames from one network device to another, late.

It stands in for netem, which many kernels lack, and ends when its standard input does.
"""

import os
import select
import socket
import sys
import time
from collections import deque

_ALL_PROTOCOLS, _NO_PROTOCOL = 3, 0
_SOL_PACKET, _KEEP_OFFLOAD_HEADER, _IGNORE_OUTGOING = 263, 15, 23
_FORCE_RECEIVE_BUFFER = 33
_LONGEST_FRAME = 70_000


def open_port(name: str, listens_to: int) -> socket.socket:
    port = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    port.setsockopt(_SOL_PACKET, _KEEP_OFFLOAD_HEADER, 1)  # veth leaves checksums unfinished
    port.setsockopt(_SOL_PACKET, _IGNORE_OUTGOING, 1)
    port.setsockopt(socket.SOL_SOCKET, _FORCE_RECEIVE_BUFFER, 64 << 20)
    port.bind((name, listens_to))
    return port


def main() -> None:
    delay = float(sys.argv[1])
    source, target = open_port(sys.argv[2], _ALL_PROTOCOLS), open_port(sys.argv[3], _NO_PROTOCOL)
    held: deque[tuple[float, memoryview, int]] = deque()
    spare: list[memoryview] = []  # fresh pages would cost time that the ranks then lack
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))  # a wire waits for no core
    print("ready", flush=True)
    while True:
        timeout = max(held[0][0] - time.monotonic(), 0) if held else None
        ready = select.select([sys.stdin, source], [], [], timeout)[0]
        if sys.stdin in ready:
            return
        if ready:
            room = spare.pop() if spare else memoryview(bytearray(_LONGEST_FRAME))
            held.append((time.monotonic() + delay, room, source.recv_into(room)))
        while held and held[0][0] <= time.monotonic():
            _, room, length = held.popleft()
            target.send(room[:length])
            spare.append(room)


if __name__ == "__main__":
    main()
