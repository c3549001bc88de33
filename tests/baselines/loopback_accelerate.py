"""The `accelerate` command, but for one thing: its store listens on every interface, and no flag changes that."""

import socket

from accelerate.commands.accelerate_cli import main
from torch.distributed import TCPStore
from torch.distributed.elastic.rendezvous import static_tcp_rendezvous


def on_loopback(host, port, *arguments, **options):
    listener = socket.create_server(("127.0.0.1", port))
    return TCPStore(host, port, *arguments, **options, master_listen_fd=listener.detach())


assert static_tcp_rendezvous.TCPStore is TCPStore
static_tcp_rendezvous.TCPStore = on_loopback
main()
