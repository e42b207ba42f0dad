"""Checks layer names, which become attributes in generated source that is executed."""

import functools
import keyword

from search_spaces.errors import InputError

# These are the public attributes of torch's Module and Sequential, and of our own modules.
TAKEN = frozenset(
    "T_destination add_module append apply bfloat16 buffers call_super_init channels_last children "  # noqa: SIM905
    "compile cpu cuda double dump_patches eval extend extra_repr feature_maps float forward "
    "get_buffer get_extra_state get_parameter get_submodule half insert ipu load_state_dict "
    "modules mtia named_buffers named_children named_modules named_parameters network parameters "
    "pop requires_grad_ set_extra_state set_submodule share_memory state_dict to to_empty "
    "forward_with_features train training type use_batch_statistics xpu zero_grad".split()
)


def is_reserved(name: str) -> bool:
    return keyword.iskeyword(name) or name in TAKEN or name.startswith("register_")


@functools.cache
def checked_name(name: str) -> str:
    if not (isinstance(name, str) and name.isascii() and name.isidentifier()) or name[0] == "_":
        raise InputError(f"{name!r} cannot name a layer; use a letter, then letters, digits and _")
    if is_reserved(name):
        raise InputError(f"{name!r} cannot name a layer, since Python or PyTorch uses that name")
    return name
