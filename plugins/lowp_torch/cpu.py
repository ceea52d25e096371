"""The backend `torch`."""

from lowp_torch import make_backend

backend = make_backend("torch", "cpu")
