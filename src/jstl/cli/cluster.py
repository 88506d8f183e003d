"""Joins the processes of a job through `jax.distributed`."""

import contextlib
import ipaddress
import os
import socket
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass

import jax
from jax.sharding import Mesh

from jstl.cli import in_words
from jstl.runtime import checks
from jstl.runtime.options import option


@dataclass(frozen=True)
class Cluster:
    distributed: bool = option(False, "Use every device and process of a cluster that JAX detects.")
    coordinator: str | None = option(
        None, "The only address at which process 0 listens.", "HOST:PORT"
    )
    num_processes: int | None = option(None, "The number of processes in the whole job.")
    process_id: int | None = option(None, "This process's number, from 0.")
    heartbeat: int = option(100, "A process that is silent for this long ends the job.", "SECONDS")

    def __post_init__(self) -> None:
        for name, least in {"num_processes": 1, "process_id": 0, "heartbeat": 1}.items():
            if getattr(self, name) is not None:
                checks.count(f"--{name.replace('_', '-')}", getattr(self, name), least=least)

    @contextlib.contextmanager
    def joined(self) -> Iterator[Mesh | None]:
        """The mesh of all devices, or None if the options ask for no such thing."""
        if not self.distributed and self._given == (None, None, None):
            yield None
            return
        if self.num_processes != 1:
            self._initialize()
        with contextlib.ExitStack() as stack:
            if jax.process_index():
                stack.enter_context(contextlib.redirect_stdout(sys.stderr))
            try:
                yield Mesh(jax.devices(), "rows")
            except BaseException as error:
                if jax.process_count() == 1:
                    raise
                # An orderly exit would wait for the other processes, which wait for this one.
                is_expected = isinstance(error, ValueError | OSError | jax.errors.JaxRuntimeError)
                print(
                    f"jstl: {in_words(error)}" if is_expected else traceback.format_exc(),
                    file=sys.stderr,
                    flush=True,
                )
                os._exit(1)

    @property
    def is_leader(self) -> bool:
        return jax.process_index() == 0

    @property
    def _given(self) -> tuple[str | None, int | None, int | None]:
        return self.coordinator, self.num_processes, self.process_id

    def _initialize(self) -> None:
        if self.num_processes and (self.process_id or 0) >= self.num_processes:
            raise ValueError("--process-id must be less than --num-processes")
        if self.coordinator and not self.process_id:
            _require_reachable(self.coordinator.rpartition(":")[0].strip("[]"))
        # That service swallows SIGTERM, which is how a scheduler ends a job.
        jax.config.update("jax_enable_preemption_service", False)
        try:
            jax.distributed.initialize(
                *self._given,
                cluster_detection_method=None if None in self._given else "deactivate",
                # JAX would otherwise listen on every interface.
                coordinator_bind_address=self.coordinator,
                heartbeat_timeout_seconds=self.heartbeat,
            )
        except ValueError as error:
            raise ValueError(
                f"{error} No cluster was detected, so pass --coordinator, --num-processes and "
                "--process-id; for the devices of this machine alone, --num-processes 1"
            ) from None


def _require_reachable(host: str) -> None:
    """Many systems resolve their own name to 127.0.1.1, where no other host could connect."""
    try:
        addresses = {str(entry[4][0]) for entry in socket.getaddrinfo(host, None)}
    except socket.gaierror as error:
        raise ValueError(f"--coordinator: cannot resolve {host!r}: {error.strerror}") from None
    is_local = all(ipaddress.ip_address(address).is_loopback for address in addresses)
    if is_local and host not in {"localhost", *addresses}:
        raise ValueError(
            f"--coordinator: here {host!r} means {min(addresses)}, which other hosts cannot reach. "
            "Give this host's IP address or, if all processes run on it, 127.0.0.1"
        )
