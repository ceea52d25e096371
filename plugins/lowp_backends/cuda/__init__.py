"""The cuda backend: correctly rounded kernels, compiled by NVRTC on their first use.

entry.py makes the backend. Each kernel in kernels/ is a C++ struct, whose fields are its arguments.
The modules here pack those fields as bytes, in the struct's order, and launch it. Throughout,
`Array` is a CuPy array on the GPU, and `Host` a NumPy array.
"""
