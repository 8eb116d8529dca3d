"""A Jupyter server that apps embed. See docs/embedding.md."""

from typing import TYPE_CHECKING, Any

from ganymede.protocol.version import __version__ as __version__

if TYPE_CHECKING:
    from ganymede.abi.embedding import Comm, Delivery, Host, Kernel, KernelError, Refusal, Server, start

__all__ = ["Comm", "Delivery", "Host", "Kernel", "KernelError", "Refusal", "Server", "start"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that commands that start no server start fast.
    if name in __all__:
        from ganymede.abi import embedding

        return getattr(embedding, name)
    raise AttributeError(f"module 'ganymede' has no attribute {name!r}")
