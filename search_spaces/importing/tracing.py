"""Runs a module on one image, and records every call that the image reaches."""

import traceback
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from math import prod
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakTensorKeyDictionary

from search_spaces.errors import InputError, Unbuildable
from search_spaces.graph.network import Network
from search_spaces.graph.ops import Shape
from search_spaces.importing.arithmetic import ARITHMETIC, rearranged
from search_spaces.importing.composites import COMPOSITES
from search_spaces.importing.layers import LAYERS
from search_spaces.importing.layouts import View, as_flat
from search_spaces.importing.outputs import choose_logits, named_outputs
from search_spaces.importing.plain_inference import PlainInference
from search_spaces.importing.recording import Call, Recording, Unsupported, snake_case
from search_spaces.importing.strips import JoinedStrips

_METADATA_CALLS = {
    *("shape", "size", "dim", "ndim", "ndimension", "numel", "nelement", "len", "stride", "dtype"),
    *("device", "layout", "is_contiguous", "is_floating_point", "requires_grad", "is_cuda"),
    *("is_nested", "is_meta", "is_quantized", "is_sparse", "new_zeros", "new_ones", "new_empty"),
    *("is_mps", "new_tensor", "repr", "format", "grad_fn", "is_leaf"),
}
_COPIES = {"contiguous", "clone", "detach", "data", "float", "to", "type", "type_as", "cpu"}
_MOVES = {
    *("view", "view_as", "reshape", "reshape_as", "flatten", "unflatten", "squeeze", "unsqueeze"),
    *("permute", "transpose", "swapaxes", "movedim", "mT", "expand", "expand_as", "repeat"),
    *(
        "getitem",
        "narrow",
        "select",
        "chunk",
        "split",
        "split_with_sizes",
        "tensor_split",
        "unbind",
    ),
    *("index_select", "channel_shuffle", "pixel_unshuffle"),
}
_INDICES = {"argmax", "argmin", "argsort"}
_SYNONYMS = {"axis": "dim", "keepdims": "keepdim"}
_LIBRARY_FOLDERS = (str(Path(torch.__file__).parent), str(Path(__file__).parent))


class UnsupportedModel(InputError):
    """The module does something that the graph has no form for."""


class Traced(NamedTuple):
    network: Network
    weights: dict[str, Tensor]
    output: str  # This names the logits among the module's `named_outputs`.


def trace(module: nn.Module, shape: Shape, output: str | None = None) -> Traced:
    """Returns the network and weights of a module, which must be in eval mode.

    Raises `Unbuildable` if the module cannot take this shape.
    """
    graph = Recording(shape)
    tracer = _Tracer(graph)
    image = torch.rand(1, *shape, generator=torch.Generator().manual_seed(1))
    tracer.bind(image, View(graph.image))
    try:
        with (
            torch.no_grad(),
            _tracking_submodules(module, graph),
            _tracking_hooks(module, tracer),
            tracer,
            JoinedStrips(tracer.last_view, _METADATA_CALLS),
            PlainInference(),
        ):
            returned = module(image)
    except InputError:
        raise
    except Exception as error:
        place = graph.calls[-1].path if graph.calls else "forward"
        raise Unbuildable(
            f"the model fails on a {'x'.join(map(str, shape))} image, in {place}: "
            f"{type(error).__name__}: {error}"
        ) from error
    outputs = named_outputs(returned)
    if output is not None and output not in outputs:
        raise InputError(f"the model has no output {output}; it has: {', '.join(outputs)}")
    usable = [
        name for name in outputs if output in (None, name) and tracer.is_vector(outputs[name])
    ]
    if not usable:
        shapes = " and ".join(str(tuple(tensor.shape)) for tensor in outputs.values())
        raise tracer.overlooked or InputError(
            "the model must return a batch of logits made from its input, not "
            f"{shapes or type(returned).__name__}"
        )
    try:
        vectors = {name: as_flat(graph, tracer.view_of(outputs[name])) for name in usable}
    except Unsupported as error:
        raise InputError(f"cannot import logits made {error}") from None
    chosen = choose_logits(graph, vectors)
    return Traced(*graph.finish(vectors[chosen]), chosen)


@contextmanager
def _tracking_submodules(root: nn.Module, graph: Recording) -> Iterator[None]:
    def enter(path: str, module: nn.Module, *_: object) -> None:
        outer = graph.calls[-1].path + "." if graph.calls else ""
        is_container = type(module) is nn.Sequential or "stage" in type(module).__name__.lower()
        kind = None if is_container else snake_case(type(module))
        graph.calls.append(Call(path, path.removeprefix(outer), kind))

    def leave(*_: object) -> None:
        graph.calls.pop()

    with ExitStack() as hooks:
        for path, module in root.named_modules():
            if isinstance(module, torch.jit.ScriptModule):
                raise InputError(
                    f"cannot import TorchScript, in {path or 'forward'}; give the plain module"
                )
            if module is not root:
                hooks.enter_context(module.register_forward_pre_hook(partial(enter, path)))
                hooks.enter_context(module.register_forward_hook(leave))
        yield


@contextmanager
def _tracking_hooks(root: nn.Module, tracer: "_Tracer") -> Iterator[None]:
    """Tells the tracer when the user's hooks run, so that it lets their logging through.

    If such a call does change the logits, the comparison with the original refuses the model.
    """

    def count(change: int, *_: object) -> None:
        tracer.running_hooks += change

    with ExitStack() as hooks:
        for module in root.modules():
            for register in (module.register_forward_pre_hook, module.register_forward_hook):
                hooks.enter_context(register(partial(count, 1), prepend=True))
                hooks.enter_context(register(partial(count, -1)))
        yield


class _Tracer(TorchFunctionMode):
    """Intercepts PyTorch's calls. A tensor that the image has not reached is a constant."""

    def __init__(self, graph: Recording) -> None:
        super().__init__()
        self.graph = graph
        self.known = WeakTensorKeyDictionary()
        self.running_hooks = 0
        self.overlooked: UnsupportedModel | None = None  # A hook made this call.

    def last_view(self, tensor: Tensor) -> View | None:
        return self.known[tensor][0] if tensor in self.known else None

    def is_vector(self, tensor: Tensor) -> bool:
        """Returns whether it is a row of numbers that were computed from the image."""
        return self.last_view(tensor) is not None and prod(tensor.shape[2:]) == 1

    def bind(self, tensor: Tensor, view: View | None) -> None:
        self.known[tensor] = view, tensor._version, tensor.clone()

    def view_of(self, tensor: Tensor) -> View:
        view: View | None
        view, version, content = self.known[tensor]
        if view is None:
            raise Unsupported("of the indices of a maximum")
        # Views share one version, so the content tells whether this one was written to.
        if tensor._version != version and not torch.equal(tensor, content):
            raise Unsupported("of a tensor that was changed in place through a view of it")
        return view

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: Any,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        options = dict(kwargs or {})
        name = func.__name__
        if name == "__get__":  # The call reads a property.
            name = func.__self__.__name__  # type: ignore[attr-defined]
        name = name.strip("_")
        if name in _METADATA_CALLS:
            return func(*args, **options)
        reached = [self._is_reached(argument) for argument in (*args, *options.values())]
        if not any(reached) or (name.endswith("_as") and not reached[0]):
            return func(*args, **options)
        if name in _INDICES:  # A model may return its prediction beside its logits.
            self.bind(result := func(*args, **options), None)
            return result
        # Keywords get the names that the functions of `layers` and `arithmetic` use.
        named = {_SYNONYMS.get(key, key): value for key, value in options.items()}
        given = [named.pop("input"), *args] if "input" in named else [*args]
        try:
            if name in COMPOSITES:
                with self:
                    return COMPOSITES[name](*given, **named)
            # The inputs are read before the call, which may overwrite them.
            inputs = self._inputs(name, given)
            named = {key: self._viewed(value) for key, value in named.items()}
        except UnsupportedModel:
            raise
        except (Unsupported, TypeError) as error:
            self._refuse_outside_hooks(name, error)
            return func(*args, **options)
        result = func(*args, **options)
        target = args[0] if name == "setitem" else result
        self.graph.result_shape = tuple(getattr(target, "shape", ()))
        try:
            views = self._record(name, func, inputs, named, result, any(reached[1:]))
        except (Unsupported, TypeError, InputError) as error:
            self._refuse_outside_hooks(name, error)
            return result
        if "dropout" in name and not named.get("inplace"):
            # In eval mode, dropout returns its own input, which other layers may read too.
            target = result = result.clone()
        if name == "max" and isinstance(result, tuple):
            views = [views, None]
        pairs = zip(target, views, strict=True) if isinstance(views, list) else [(target, views)]
        for tensor, view in pairs:
            self.bind(tensor, view)
        return result

    def _inputs(self, name: str, given: list[Any]) -> list[Any]:
        first = given[0] if given else None
        if name == "setitem":
            if first not in self.known:
                raise Unsupported("into a new tensor; join the parts with torch.cat")
            # `x[a:b] += y` has changed that part of x already, and now sets it.
            return [self.known[first][0], *map(self._viewed, given[1:])]
        if isinstance(first, Tensor) and first not in self.known:
            given = [first.clone(), *given[1:]]
        return [*map(self._viewed, given)]

    def _is_reached(self, argument: Any) -> bool:
        if isinstance(argument, list | tuple):
            return any(map(self._is_reached, argument))
        return isinstance(argument, Tensor) and argument in self.known

    def _viewed(self, argument: Any) -> Any:
        if not self._is_reached(argument):
            return argument
        if not isinstance(argument, Tensor):
            return [*map(self._viewed, argument)]
        return self.view_of(argument)

    def _record(
        self,
        name: str,
        func: Callable[..., Any],
        inputs: list[Any],
        options: dict[str, Any],
        result: Any,
        several_reached: bool,
    ) -> Any:
        """Returns the view of the call's result, or a list of views if it has several results."""
        graph = self.graph
        if name in ARITHMETIC:
            return ARITHMETIC[name](graph, *inputs, **options)
        if several_reached and not name.endswith("_as") and name in {*LAYERS, *_MOVES}:
            raise Unsupported("with weights or indices that depend on the image")
        if name in LAYERS:
            return LAYERS[name](graph, *inputs, **options)
        if name in _MOVES:
            return rearranged(func, graph, *inputs, **options)
        if name in _COPIES and getattr(result, "dtype", None) == torch.float32:
            return inputs[0]
        raise Unsupported

    def _refuse_outside_hooks(self, name: str, error: Exception) -> None:
        if not self.running_hooks:
            raise self._refusal(name, error) from None
        self.overlooked = self.overlooked or self._refusal(name, error)

    def _refusal(self, name: str, error: Exception) -> UnsupportedModel:
        what = (
            f"`{name}` {'with these arguments' if isinstance(error, TypeError) else error}".strip()
        )
        calls = self.graph.calls
        frames = traceback.extract_stack()
        place = f"{calls[-1].path} ({calls[-1].kind or 'container'})" if calls else "forward"
        began = max(at for at, frame in enumerate(frames) if frame.name == trace.__name__)
        own = [frame for frame in frames[began:] if not frame.filename.startswith(_LIBRARY_FOLDERS)]
        line = f" at {Path(own[-1].filename).name}, line {own[-1].lineno}" if own else ""
        return UnsupportedModel(f"cannot import the operation {what}, in {place}{line}")
