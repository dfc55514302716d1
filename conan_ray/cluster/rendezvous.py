"""How a trial's ranks find each other. Apart from the trial, since Ray Train's controller imports this."""

import os
import socket
from dataclasses import dataclass
from datetime import timedelta
from ipaddress import ip_address
from typing import Any

import psutil
import ray
import torch.distributed as dist
from ray.train.backend import Backend
from ray.train.torch import TorchConfig

_listeners: list[socket.socket] = []  # in rank 0's process, between the two steps


@dataclass
class NodeAddressConfig(TorchConfig):
    """Ranks listen on their Ray node's address alone.

    torch's own rendezvous listens on every interface, and gloo takes the host name's address, which is often
    a loopback one that other nodes cannot reach.
    """

    @property
    def backend_cls(self) -> type[Backend]:
        return _NodeAddressBackend


class _NodeAddressBackend(Backend):
    share_cuda_visible_devices = True

    def on_start(self, worker_group: Any, backend_config: Any) -> None:
        size, leader = len(worker_group), ray.get(worker_group.execute_single_async(0, _listen))
        ray.get([worker_group.execute_single_async(r, _join, backend_config, leader, r, size) for r in range(size)])


def _listen() -> tuple[str, int]:
    host = ray.util.get_node_ip_address()
    family = socket.getaddrinfo(host, None)[0][0]
    _listeners.append(socket.create_server((host, 0), family=family))
    return _listeners[-1].getsockname()[:2]


def _join(config: NodeAddressConfig, leader: tuple[str, int], rank: int, size: int) -> None:
    own = socket.getaddrinfo(ray.util.get_node_ip_address(), None)[0][4][0]
    for interface, addresses in psutil.net_if_addrs().items():
        if any(address.address == own for address in addresses):
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
            if ip_address(own).is_loopback:  # elsewhere NCCL may know a faster network
                os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
    timeout = timedelta(seconds=config.timeout_s)
    descriptor = _listeners.pop().detach() if rank == 0 else None
    store = dist.TCPStore(*leader, size, rank == 0, timeout, master_listen_fd=descriptor)
    dist.init_process_group(config.backend, store=store, rank=rank, world_size=size, timeout=timeout)
