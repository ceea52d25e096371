"""Private. The modules of the public functions, which `lowp_kernels` exports."""
