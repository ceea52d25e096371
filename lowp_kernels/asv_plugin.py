"""The name by which users' files reach the plugin for asv."""

from lowp_kernels.integrations.asv_plugin import setup

__all__ = ["setup"]
