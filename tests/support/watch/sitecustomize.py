"""Loaded by every Python process of a run: logs each host contacted, and allows only loopback."""

import os
import sys

LOOPBACK_HOSTS = {"127.0.0.1", "::1", "localhost"}


def check_socket_event(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event in ("socket.connect", "socket.sendto") and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    os.write(log_descriptor, f"{host}\n".encode())
    if host not in LOOPBACK_HOSTS:
        raise ConnectionRefusedError(f"{host} is not on loopback")


log_descriptor = os.open(os.environ["HOSTS_LOG"], os.O_WRONLY | os.O_APPEND | os.O_CREAT)
sys.addaudithook(check_socket_event)
