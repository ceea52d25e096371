"""Our ops under autograd, vmap and torch.compile. Importing a module here imports torch."""
