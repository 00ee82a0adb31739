"""A local Ray of its core and forked workers only. Its monitors and agents take seconds, to serve nothing."""

import contextlib
import os
import subprocess
from typing import Any
from unittest import mock

AGENT_PORTS = (
    "metrics_agent_port",
    "metrics_export_port",
    "dashboard_agent_listen_port",
    "runtime_env_agent_port",
)
RAYLET = [
    "--num_prestart_python_workers=0",
    # The raylet insists on two agents. Like them, `cat` lasts until the raylet's end closes its input.
    "--dashboard_agent_command=cat",
    "--runtime_env_agent_command=cat",
]


def lean(ray: Any, arguments_for_fork: list[str]) -> contextlib.AbstractContextManager[Any]:
    """The context in which `cluster` starts such a Ray. The arguments are those from `ForkServer.listen`."""
    node, services = ray._private.node.Node, ray._private.services
    start_raylet, start_process = node.start_raylet, services.start_ray_process

    def lean_raylet(self: Any, *arguments: Any, **options: Any) -> None:
        for agent in AGENT_PORTS:  # the raylet waits for these, and -1 is Ray's word for "not in use"
            ray._raylet.persist_port(self.get_session_dir_path(), self.node_id, agent, -1)
        usual = subprocess.list2cmdline([self._ray_params.setup_worker_path])
        forked = subprocess.list2cmdline(arguments_for_fork)

        def start(words: list[str], *others: Any, **options: Any) -> Any:
            return start_process([word.replace(usual, forked) for word in words] + RAYLET, *others, **options)

        with mock.patch.object(services, "start_ray_process", start):
            start_raylet(self, *arguments, **options)

    for name in ("RAY_RUNTIME_ENV_HOOK", "RAY_JOB_CONFIG_JSON_ENV_VAR"):  # private_ray puts them back
        os.environ.pop(name, None)
    return mock.patch.multiple(node, start_monitor=skip, start_log_monitor=skip, start_raylet=lean_raylet)


def skip(*_: Any, **__: Any) -> None:
    pass
