"""Ray nodes on this machine and on loopback, each with a working folder of its own."""

import os
from contextlib import chdir, contextmanager
from pathlib import Path

from nas.workers.ray_session import NO_ACCELERATOR_LOOK_UP, confined, import_ray


@contextmanager
def local_cluster(folder, nodes, cpus=1, gpus=0, pinned=False):
    """Starts the nodes. With `pinned`, each node has one core to itself. It needs Linux."""
    with confined():
        cluster = import_ray("ray.cluster_utils").Cluster()
        cores = sorted(os.sched_getaffinity(0))
        try:
            for number in range(nodes):
                node_folder = Path(folder, f"node{number}")
                node_folder.mkdir(parents=True, exist_ok=True)
                os.sched_setaffinity(0, [cores[number]] if pinned else cores)
                with chdir(node_folder):
                    cluster.add_node(
                        num_cpus=cpus,
                        num_gpus=gpus,
                        resources=NO_ACCELERATOR_LOOK_UP,
                        include_dashboard=False,
                        object_store_memory=400_000_000,
                    )
                os.sched_setaffinity(0, cores)
            yield cluster
        finally:
            cluster.shutdown()
