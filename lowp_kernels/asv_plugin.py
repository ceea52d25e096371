"""For `"plugins": [".lowp_kernels.asv_plugin"]` in asv.conf.json: the environment type `lowp`."""

from lowp_kernels.history import environment  # noqa: F401
