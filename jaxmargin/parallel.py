"""Data-parallel training, on JAX's meshes and `jax.distributed`.

`shard` spreads the rows of a data set over devices, and `jaxmargin.run` takes the
result in place of a `Batch`. It draws the same batches as on one device. Each device
works on a part of each batch, and XLA adds up the parts, so a learner's `step` needs no
change. Putting the rows on their devices is host code.
"""

import dataclasses
import functools
import ipaddress
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import AxisType, Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

from jaxmargin._base.arrays import is_key
from jaxmargin._base.containers import container, static
from jaxmargin.errors import InputError, check_count
from jaxmargin.training import Batch

__all__ = ["collect", "connect", "make_mesh", "shard"]

AXIS = "devices"


def connect(
    coordinator: str,
    processes: int,
    process_id: int,
    *,
    timeout: int = 60,
    bind_address: str | None = None,
    local_device_ids: Sequence[int] | None = None,
) -> None:
    """Joins this process to the others. Call it before any other use of JAX.

    No cluster is detected, so each process must be told its number and its GPUs.

    Args:
      coordinator: HOST:PORT, an address of the machine that runs process 0.
      processes: How many processes there are in all.
      process_id: This one's number, from 0.
      timeout: A process that is silent for this many seconds counts as dead, and the
        others then exit. They have five times as long to start.
      bind_address: HOST:PORT, at which process 0 listens. By default that is
        `coordinator`, if its host is an IP address or localhost. For any other name it
        is JAX's default, every interface, since a machine may take its own name to
        mean loopback.
      local_device_ids: The GPUs of its machine that this process takes; by default all.
        Processes that share a machine each need their own.

    Raises:
      InputError: An address is not HOST:PORT, or a number is out of range.
    """
    host = _host("coordinator", coordinator)
    if bind_address is not None:
        _host("bind_address", bind_address)
    elif _names_one_interface(host):
        bind_address = coordinator
    own = [check_count("local_device_ids", i, 0) for i in local_device_ids or ()]
    if check_count("process_id", process_id, 0) >= check_count("processes", processes):
        raise InputError(
            f"process_id must be from 0 to {processes - 1}; got {process_id}"
        )
    timeout = check_count("timeout", timeout)
    # That service swallows SIGTERM, by which a scheduler stops a job.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(
        coordinator_address=coordinator,
        coordinator_bind_address=bind_address,
        num_processes=int(processes),
        process_id=int(process_id),
        local_device_ids=own or None,
        cluster_detection_method="deactivate",
        initialization_timeout=5 * timeout,
        heartbeat_timeout_seconds=timeout,
        shutdown_timeout_seconds=5 * timeout,
    )


def _host(name: str, address: str) -> str:
    host, _, port = address.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise InputError(f"`{name}` looks like 10.0.0.1:29500; got '{address}'")
    return host


def _names_one_interface(host: str) -> bool:
    try:
        ipaddress.ip_address(host.strip("[]"))
    except ValueError:
        return host.lower() == "localhost"
    return True


def make_mesh(devices: int | None = None) -> Mesh:
    """Chooses the devices that will share the work of training.

    Args:
      devices: How many devices to take from each process; by default all of them.

    Returns:
      A mesh with one axis, for `shard`.

    Raises:
      InputError: `devices` is below 1, or a process has fewer than that.
    """
    chosen = []
    for process in range(jax.process_count()):
        own = jax.local_devices(process)
        if devices is not None and check_count("devices", devices) > len(own):
            raise InputError(
                f"devices is {devices}, but JAX sees {len(own)} {own[0].platform} "
                f"device{'s' * (len(own) != 1)}"
            )
        chosen += own[:devices]
    return Mesh(np.array(chosen), (AXIS,), axis_types=(AxisType.Auto,))


@container
class Shards(Batch):
    """A data set whose rows lie on the devices of `mesh`, an equal number on each.

    The last `padding` rows are there only to make those numbers equal.
    """

    mesh: Any = static(None)
    padding: int = static(0)

    @property
    def n_rows(self) -> int:
        """How many rows there were before they were spread."""
        return len(self.weight) - self.padding

    def _take(self, rows: Array) -> Batch:
        """Each device offers the rows that it holds, and gets its part of the batch."""
        rows = jnp.pad(rows, (0, -len(rows) % self.mesh.size), constant_values=2**30)

        @functools.partial(
            jax.shard_map, mesh=self.mesh, in_specs=(P(AXIS), P()), out_specs=P(AXIS)
        )
        def exchange(own: Batch, rows: Array) -> Batch:
            size = len(own.weight)
            place = jnp.minimum(rows, self.n_rows - 1) - size * lax.axis_index(AXIS)
            # Only a row's owner adds anything but 0 to the sum.
            place = jnp.where(place < 0, size, place)
            offered = jax.tree.map(
                lambda a: jnp.take(a, place, 0, mode="fill", fill_value=0), own
            )
            weight = jnp.where(rows < self.n_rows, offered.weight, 0)
            offered = dataclasses.replace(offered, weight=weight)
            summed = lax.psum_scatter(offered, AXIS, tiled=True)
            return jax.tree.map(lambda a, b: a.astype(b.dtype), summed, own)

        own = Batch(x=self.x, y=self.y, weight=self.weight, index=self.index)
        return exchange(dataclasses.replace(own, lot=self.lot), rows)

    def _context(self) -> Any:
        return jax.sharding.use_abstract_mesh(self.mesh.abstract_mesh)


def shard(data: Batch, mesh: Mesh) -> Batch:
    """Spreads the rows of a data set over devices, for `jaxmargin.run` to train on.

    Args:
      data: The whole data set. Its fields may be NumPy arrays or memory maps; a process
        reads only the rows that go to its own devices.
      mesh: From `make_mesh`. Its size need not divide the number of rows.

    Returns:
      The same rows, with an equal number on each device. Rows of weight 0 fill any
      shortfall, and `n_rows` does not count them.

    >>> import jaxmargin
    >>> shard(jaxmargin.make_batch(np.eye(5)), make_mesh()).n_rows
    5
    """
    return shard_from(
        lambda rows: jax.tree.map(lambda a: np.asarray(a)[rows], data),
        data.n_rows,
        mesh,
    )


def shard_from(read: Callable[[slice], Batch], n_rows: int, mesh: Mesh) -> Batch:
    """`shard`, for rows that `read` fetches a device's share at a time."""
    size = -(-n_rows // mesh.size)

    def part(number: int) -> Batch:
        start = min(number * size, n_rows - 1)
        own = read(slice(start, min(start + size, n_rows)))
        real = number * size + np.arange(size) < n_rows
        if real.all():
            return own
        own = jax.tree.map(lambda a: np.resize(a, (size, *a.shape[1:])), own)
        return dataclasses.replace(own, weight=own.weight * real)

    whole = assemble(part, mesh)
    if mesh.size == 1:
        return whole
    return Shards(**vars(whole), mesh=mesh, padding=size * mesh.size - n_rows)


def assemble(part: Callable[[int], Any], mesh: Mesh) -> Any:
    """Joins pytrees along their first axis, with `part(i)` on the mesh's i-th device.

    `part` is called only for this process's devices.
    """
    if mesh.size == 1:
        # An array that is pinned to a device, even the default, compiles `jit` anew.
        only = mesh.devices.item()
        return jax.device_put(part(0), None if only == jax.local_devices()[0] else only)
    parts = [
        jax.device_put(part(number), device)
        for number, device in enumerate(mesh.devices.flat)
        if device.process_index == jax.process_index()
    ]

    def join(*arrays: Array) -> Array:
        size, *rest = arrays[0].shape
        return jax.make_array_from_single_device_arrays(
            (size * mesh.size, *rest), NamedSharding(mesh, P(AXIS)), list(arrays)
        )

    return jax.tree.map(join, *parts)


def collect(tree: Any) -> Any:
    """Brings arrays that are spread over a mesh to this process's own device, whole.

    Every process must call it. Use it on a state before evaluating or saving that.

    Args:
      tree: Any pytree, such as the state that `jaxmargin.run` returns.

    Returns:
      The same pytree, with each array on one device. Other leaves are unchanged.
    """
    leaves, structure = jax.tree.flatten(tree)
    spread = [
        i
        for i, leaf in enumerate(leaves)
        if isinstance(leaf, jax.Array) and len(leaf.sharding.device_set) > 1
    ]
    if not spread:
        return tree
    # Collectives of two programs must not overlap between processes.
    arrays = jax.block_until_ready([leaves[i] for i in spread])
    copies = _replicate(arrays, arrays[0].sharding.mesh)
    for i, copy in zip(spread, copies, strict=True):
        own = jnp.asarray(np.asarray(copy.addressable_data(0)))
        leaves[i] = jax.random.wrap_key_data(own) if is_key(leaves[i]) else own
    return jax.tree.unflatten(structure, leaves)


@functools.partial(jax.jit, static_argnums=1)
def _replicate(arrays: list[Array], mesh: Mesh) -> list[Array]:
    raw = [jax.random.key_data(a) if is_key(a) else a for a in arrays]
    return lax.with_sharding_constraint(raw, NamedSharding(mesh, P()))
