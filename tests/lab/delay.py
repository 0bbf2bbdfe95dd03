"""delay.py BRIDGE A.B.C MILLISECONDS: holds back each packet that this machine sends to A.B.C.0/24.

It stands in for netem, which not every kernel has. Working on packets, it also delays the TCP
handshake, and no program needs to know of it. The device and its routes go when it ends.
"""

import fcntl
import os
import select
import socket
import struct
import subprocess
import sys
import time
from collections import deque
from pathlib import Path

TUNSETIFF, IFF_TUN, IFF_NO_PI = 0x400454CA, 0x0001, 0x1000

bridge, prefix, delay = sys.argv[1], sys.argv[2], int(sys.argv[3]) / 1000
device = "dl" + bridge[2:]

tunnel = os.open("/dev/net/tun", os.O_RDWR)
fcntl.ioctl(tunnel, TUNSETIFF, struct.pack("16sH22x", device.encode(), IFF_TUN | IFF_NO_PI))
sender = socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_RAW)
sender.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, bridge.encode())

# The two halves are more specific than the bridge's own route, which the sender still takes.
commands = [f"link set {device} txqueuelen 20000 up"]
commands += [f"route add {prefix}.{half}/25 dev {device} src {prefix}.1" for half in (0, 128)]
subprocess.run(["ip", "-batch", "-"], input="\n".join(commands), text=True, check=True)
Path("/tmp/ready").touch()

held = deque()
while True:
    timeout = max(0, held[0][0] - time.monotonic()) if held else None
    if select.select([tunnel], [], [], timeout)[0]:
        packet = os.read(tunnel, 2048)
        if packet[0] >> 4 == 4:
            held.append((time.monotonic() + delay, packet))
    while held and held[0][0] <= time.monotonic():
        packet = held.popleft()[1]
        sender.sendto(packet, (socket.inet_ntoa(packet[16:20]), 0))
