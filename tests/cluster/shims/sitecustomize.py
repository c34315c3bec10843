"""Stands in for CUDA in any process that goes on to need it, so that rlzoo needs no hook for tests."""

import sys


class BeforeImport:
    def find_spec(self, name, *_):
        if name == "megatron.core":
            import no_cuda

            no_cuda.apply()
        if name == "rlzoo.cluster.host":
            from rlzoo.cluster import node

            # The tests' nodes declare GPUs that they lack.
            node.real_cuda_fault, node.cuda_fault = node.cuda_fault, lambda: None


sys.meta_path.insert(0, BeforeImport())
