"""The backend `torch`."""

from lowp_backends.torch import make_backend

backend = make_backend("torch", "cpu")
