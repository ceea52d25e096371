"""Private. The cuda backend: correctly rounded kernels, compiled by NVRTC on their first use."""
