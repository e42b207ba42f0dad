"""Starting a Ray that keeps to this machine, or joining the user's.

By default Ray listens on the network without a password, finds its own address by way of a public
one, and asks the clouds' metadata services where it is.
"""

import logging
import os
import secrets
import signal
import socket
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from importlib import import_module
from ipaddress import IPv4Address, IPv6Address, ip_address
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from nas.workers import OWN_PROCESS_GROUP
from nas.workers.config import AUTO, LOCAL
from search_spaces.errors import InputError

NO_ACCELERATOR_LOOK_UP = {"TPU": 0}  # Counting TPUs asks Google's metadata service.

_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
_REAPER = [sys.executable, "-P", os.path.join(os.path.dirname(__file__), "ray_reaper.py")]
_CONNECT_SECONDS = 5


def import_ray(module: str = "ray") -> Any:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    return import_module(module)


@contextmanager
def confined() -> Iterator[None]:
    """Any Ray that is started inside listens on loopback, wants a token, and contacts nothing."""
    settings = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name, it acts on Linux too.
        "RAY_AUTH_MODE": "token",
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN") or secrets.token_hex(32),
    }
    with patch.dict(os.environ, settings):
        constants = import_ray("ray._private.ray_constants")
        node = import_ray("ray._private.node").Node
        if not (hasattr(constants, "ENABLE_RAY_CLUSTER") and hasattr(node, "start_api_server")):
            raise InputError(
                f"Ray {import_ray().__version__} cannot be kept off the network; "
                "install the version that nas asks for"
            )
        with (
            patch.object(constants, "ENABLE_RAY_CLUSTER", False),  # Ray reads it on import.
            patch.object(constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),  # It would download.
            # The dashboard's process makes its look-ups even when the dashboard is off.
            patch.object(node, "start_api_server", lambda *_, **__: None),
        ):
            _read_settings_again()
            yield
    _read_settings_again()


def _read_settings_again() -> None:
    """Resets Ray's compiled core, which keeps the settings and the token that it first saw."""
    core = import_ray("ray._raylet")
    core.Config.initialize("")
    core.AuthenticationTokenLoader.instance().reset_cache()


@contextmanager
def local_ray(**options: Any) -> Iterator[None]:
    """Starts a Ray on this machine alone, for your own Tuner. It takes `ray.init`'s options."""
    with confined():
        if import_ray().is_initialized():
            raise InputError('Ray is running in this process already; to use it, give ray="auto"')
        resources = NO_ACCELERATOR_LOOK_UP | options.pop("resources", {})
        command = [*_REAPER, str(os.getpid())]
        reaper = subprocess.Popen(command, stdin=subprocess.PIPE, **OWN_PROCESS_GROUP)
        try:
            with _session(address=LOCAL, include_dashboard=False, resources=resources, **options):
                yield
        finally:
            reaper.communicate(b".")  # Closing is not enough: a forked child may hold the pipe.


@contextmanager
def connected(address: str, cores: int) -> Iterator[None]:
    """Starts or joins Ray. A connection that the caller made is used, and left open."""
    with ExitStack() as stack:
        # Ray tells of lost workers on stdout, which is for results. The study tells of them too.
        driver = import_ray("ray._private.worker")
        stack.enter_context(patch.object(driver, "_worker_logs_enabled", False))
        if address == LOCAL:
            stack.enter_context(local_ray(num_cpus=cores, **_QUIET))
        elif not import_ray().is_initialized():
            if address != AUTO and _reach_head(address).is_loopback:
                # Ray would otherwise dial this machine's network address instead.
                constants = import_ray("ray._private.ray_constants")
                stack.enter_context(patch.object(constants, "ENABLE_RAY_CLUSTER", False))
            stack.enter_context(_session(address=address, **_QUIET))
        yield


def _reach_head(address: str) -> IPv4Address | IPv6Address:
    """Returns the head's IP address, or refuses at once where Ray would try for minutes."""
    try:
        parts = urlsplit(f"//{address}")
        with socket.create_connection((parts.hostname, parts.port or 0), _CONNECT_SECONDS) as link:
            return ip_address(link.getpeername()[0])
    except (OSError, ValueError) as error:
        raise InputError(f"no Ray cluster answers at {address} ({error})") from None


@contextmanager
def _session(**options: Any) -> Iterator[None]:
    ray = import_ray()
    on_terminate = signal.getsignal(signal.SIGTERM)
    try:
        try:
            ray.init(**options)
        except (ConnectionError, ray.exceptions.AuthenticationError) as error:
            reason = str(error).strip().splitlines()[0]
            raise InputError(f"cannot use Ray at {options['address']}: {reason}") from None
        yield
    finally:
        ray.shutdown()
        if threading.current_thread() is threading.main_thread():
            with suppress(TypeError):  # The handler was not set from Python.
                signal.signal(signal.SIGTERM, on_terminate)
