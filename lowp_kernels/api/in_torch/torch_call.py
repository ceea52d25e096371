"""One call of a function of torch, as `lk.exact()` intercepts it to run our op in its place."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace

from torch import Tensor


def tensors_in(values: Iterable[object]) -> Iterator[Tensor]:
    """Yield the tensors among the values, and within their tuples and lists."""
    for value in values:
        if isinstance(value, tuple | list):
            yield from tensors_in(value)
        elif isinstance(value, Tensor):
            yield value


@dataclass(frozen=True)
class TorchCall:
    """A function of torch with its arguments."""

    function: Callable[..., Tensor]
    args: tuple[object, ...]
    kwargs: dict[str, object]

    @property
    def name(self) -> str:
        """The function's name without its module."""
        return getattr(self.function, "__name__", "")

    def tensors(self) -> list[Tensor]:
        return list(tensors_in([*self.args, *self.kwargs.values()]))

    def floats(self) -> list[Tensor]:
        """List the floating-point tensors among the arguments."""
        return [x for x in self.tensors() if x.is_floating_point()]

    def with_floats(self, convert: Callable[[Tensor], Tensor]) -> "TorchCall":
        """Return the same call, with each argument that is a floating-point tensor converted."""

        def converted(value: object) -> object:
            if isinstance(value, Tensor) and value.is_floating_point():
                return convert(value)
            return value

        kwargs = {keyword: converted(value) for keyword, value in self.kwargs.items()}
        return replace(self, args=tuple(map(converted, self.args)), kwargs=kwargs)

    def run_in_torch(self) -> Tensor:
        return self.function(*self.args, **self.kwargs)
