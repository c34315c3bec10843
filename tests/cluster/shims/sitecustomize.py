"""Applies `no_cuda` in any process that goes on to import megatron-core, so that rlzoo needs no hook for tests."""

import sys


class BeforeMegatron:
    def find_spec(self, name, *_):
        if name == "megatron.core":
            import no_cuda

            no_cuda.apply()


sys.meta_path.insert(0, BeforeMegatron())
