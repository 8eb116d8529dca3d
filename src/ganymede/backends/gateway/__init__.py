"""Kernels on another server, over jupyter_server's gateway protocol."""

from ganymede.backends.gateway.kernels import GatewayKernels

__all__ = ["GatewayKernels"]
