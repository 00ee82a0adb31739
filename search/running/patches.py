"""All that ad2a changes or uses of Ray's private parts. Each keeps a user's Ray private, or stops it cleanly."""

import contextlib
import importlib.metadata
import pkgutil
from collections.abc import Callable
from typing import Any

import psutil

from ad2a.errors import InputError


def _private(path: str) -> Any:
    try:
        return pkgutil.resolve_name(f"ray._private.{path}")
    except (ImportError, AttributeError):
        raise InputError(
            f"ad2a cannot keep Ray {importlib.metadata.version('ray')} private, as it has no {path}. "
            "Install a version of Ray that ad2a asks for."
        ) from None


def _replace(owner: str, name: str, function: Callable[..., Any]) -> None:
    _private(f"{owner}.{name}")
    setattr(_private(owner), name, function)


def apply() -> None:
    """For the rest of this process. Ray has a switch for neither."""
    # Even without a dashboard, the API server asks cloud metadata addresses where it runs.
    _replace("node.Node", "start_api_server", lambda *_, **__: None)
    # If it finds `ray[default]`, a node's agent takes jobs over HTTP, and in Ray 2.52 without the token.
    _replace("utils", "get_dashboard_dependency_error", ImportError)


class RayNode:
    """A head or worker node. `ray start` would run without the patches, and `ray stop` ends every job's Ray."""

    def __init__(self, head: bool, **parameters: Any) -> None:
        self._node = _private("node.Node")(
            _private("parameter.RayParams")(**parameters),
            head=head,
            shutdown_at_exit=False,
            spawn_reaper=True,
        )
        self.host, self.head_address = self._node.node_ip_address, self._node.gcs_address
        self.resources = self._node.get_resource_and_label_spec().to_resource_dict()
        self.raylet = self._node.all_processes["raylet"][0].process

    def members(self) -> int:
        """How many nodes have joined, the head and those since lost included."""
        return len(self._node.get_gcs_client().get_all_node_info())

    def stop(self) -> None:
        self._node.kill_all_processes(check_alive=False, allow_graceful=True, wait=True)


def local_nodes() -> list[tuple[str, str]]:
    """For each node on this machine, heads first: its head's address, and its own temporary folder."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.name() == "raylet" and (words := process.cmdline()):
                flags = dict(word.partition("=")[::2] for word in words)
                found.append(("--head" not in flags, flags["--gcs-address"], flags["--temp_dir"]))
    return [(address, folder) for _, address, folder in sorted(found)]
