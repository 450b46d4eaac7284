"""Echoes TCP on port 7, and answers UDP there with the datagram's length and both its ends.

Its arguments are an IPv4 and an IPv6 group to listen to.
"""
import socket
import struct
import sys
import threading


def bound(kind):
    server = socket.socket(socket.AF_INET6, kind)
    server.bind(("::", 7))
    return server


def echo(stream):
    while data := stream.recv(1 << 18):
        stream.sendall(data)


def answer(udp):
    while True:
        data, sender = udp.recvfrom(1 << 16)
        udp.sendto(struct.pack("!I", len(data)) + data[:8] + data[-8:], sender)


udp, tcp = bound(socket.SOCK_DGRAM), bound(socket.SOCK_STREAM)
index = struct.pack("I", socket.if_nametoindex("ib0"))
ipv4, ipv6 = socket.inet_aton(sys.argv[1]), socket.inet_pton(socket.AF_INET6, sys.argv[2])
udp.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, ipv4 + bytes(4) + index)
udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_JOIN_GROUP, ipv6 + index)
threading.Thread(target=answer, args=[udp]).start()
tcp.listen()
while True:
    threading.Thread(target=echo, args=[tcp.accept()[0]]).start()
