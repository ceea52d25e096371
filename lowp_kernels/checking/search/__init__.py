"""The search for inputs that break a kernel, which `lk.check` makes with `search=True`."""
