"""Calls port 7 of an IPv4 and an IPv6 group until two hosts have echoed, and prints who did."""
import select
import socket
import sys

for family, group in zip([socket.AF_INET, socket.AF_INET6], sys.argv[1:]):
    udp, heard = socket.socket(family, socket.SOCK_DGRAM), set()
    for _ in range(30):
        udp.sendto(b"hello", (group, 7))
        while len(heard) < 2 and select.select([udp], [], [], 2)[0]:
            data, sender = udp.recvfrom(99)
            heard.add(f"{sender[0]} {data.decode()}")
        if len(heard) == 2:
            break
    print(*heard, sep="\n")
