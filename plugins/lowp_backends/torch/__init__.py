"""PyTorch as a peer: each op is written as its users write it, and promises nothing."""

from importlib.util import find_spec

from lowp_kernels.plugin import Backend

if find_spec("torch") is None:
    raise ImportError("torch is not installed: pip install torch")


def make_backend(name: str, device: str) -> Backend:
    """Make the backend whose kernels are torch's functions on this kind of device."""
    import torch

    from lowp_backends.torch import gradients, kernels

    about = f"PyTorch {torch.__version__}"
    backend = Backend(name, arrays="torch", device=device, description=about)
    kernels.register(backend)
    gradients.register(backend)
    return backend
