"""Private. The backends that come with lowp-kernels, a package for each."""
