import os

import pytest
import torch

from rlzoo.cluster.connection import NO_REPORTS, ON_LOOPBACK, connected, environment, quiet_home
from rlzoo.engine.settings import Workload

os.environ.update(NO_REPORTS | ON_LOOPBACK | {"RAY_AUTH_MODE": "disabled"})


@pytest.fixture(scope="session")
def two_nodes():
    """Its address. The nodes declare GPUs that they lack, so that placement is the real one."""
    from ray.cluster_utils import Cluster

    with quiet_home() as home:
        sizes = {"num_cpus": 2, "num_gpus": 2, "object_store_memory": 2**27}
        with environment({"HOME": str(home), "RAY_TMPDIR": str(home)}):
            head = sizes | {"include_dashboard": False}
            cluster = Cluster(initialize_head=True, head_node_args=head)
            cluster.add_node(**sizes)
        try:
            with connected(cluster.address, Workload()):
                yield cluster.address
        finally:
            cluster.shutdown()


@pytest.fixture(scope="session")
def real_gpus():
    if not torch.cuda.is_available():
        pytest.skip("no CUDA device")
    with connected("local", Workload()):
        yield torch.cuda.device_count()
