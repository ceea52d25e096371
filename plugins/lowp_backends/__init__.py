"""The backends that come with lowp-kernels, a package for each, and `shared`. All are private."""
