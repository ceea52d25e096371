"""The work of `lk.audit`: find which modules of a torch model lose its accuracy."""
