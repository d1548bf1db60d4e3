"""`python delay_relay.py SECONDS FROM TO`: passes frames from one network device to another, late.

It stands in for netem, which many kernels lack, and ends when its standard input does. Its time
comes out of a rank's core, so frames wait in the socket's own queue, and none wakes it twice.
"""

import os
import socket
import struct
import sys
import threading
import time

_ALL_PROTOCOLS, _NO_PROTOCOL = 3, 0
_SOL_PACKET, _KEEP_OFFLOAD_HEADER, _IGNORE_OUTGOING = 263, 15, 23
_FORCE_RECEIVE_BUFFER, _STAMP_ARRIVALS = 33, 35
_TIMESPEC = struct.Struct("ll")
_LONGEST_FRAME = 70_000


def open_port(name: str, listens_to: int) -> socket.socket:
    port = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
    port.setsockopt(_SOL_PACKET, _KEEP_OFFLOAD_HEADER, 1)  # veth leaves checksums unfinished
    port.setsockopt(_SOL_PACKET, _IGNORE_OUTGOING, 1)
    port.setsockopt(socket.SOL_SOCKET, _FORCE_RECEIVE_BUFFER, 64 << 20)
    port.setsockopt(socket.SOL_SOCKET, _STAMP_ARRIVALS, 1)
    port.bind((name, listens_to))
    return port


def relay(source: socket.socket, target: socket.socket, delay: float) -> None:
    frame = memoryview(bytearray(_LONGEST_FRAME))
    stamp_room = socket.CMSG_SPACE(_TIMESPEC.size)
    while True:
        length, ((_, _, stamp),), _, _ = source.recvmsg_into([frame], stamp_room)
        seconds, nanoseconds = _TIMESPEC.unpack(stamp)
        if (left := seconds + nanoseconds / 1e9 + delay - time.time()) > 0:
            time.sleep(left)
        target.send(frame[:length])


if __name__ == "__main__":
    ports = open_port(sys.argv[2], _ALL_PROTOCOLS), open_port(sys.argv[3], _NO_PROTOCOL)
    os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))  # a wire waits for no core
    threading.Thread(target=relay, args=(*ports, float(sys.argv[1])), daemon=True).start()
    print("ready", flush=True)
    sys.stdin.read()
