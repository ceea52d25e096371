"""The backend itself. Without a GPU that it can serve, this does not import."""

from lowp_kernels.plugin import Backend, require_gpu

require_gpu()

from lowp_cuda import cast, compiler, elementwise, reductions, resample  # noqa: E402 (needs CuPy)

backend = Backend("cuda", arrays="cupy", device="cuda", description=compiler.describe())
backend._serve_built_in_ops()
cast.register(backend)
elementwise.register(backend)
reductions.register(backend)
resample.register(backend)
