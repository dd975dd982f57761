"""``python -m support.ranks 2 script.py ...`` starts a script's ranks as torchrun would, with one import of torch.

Each rank has the short VGAE.
"""

import os
import runpy
import sys

import torch
from lightning.fabric.plugins.environments.lightning import find_free_network_port

from support.vgae import short_vgae


def run(rank):
    os.environ["LOCAL_RANK"] = str(rank)
    with short_vgae():
        runpy.run_path(sys.argv[0], run_name="__main__")
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    count, sys.argv = int(sys.argv[1]), sys.argv[2:]
    os.environ["MASTER_PORT"] = str(find_free_network_port())
    torch.multiprocessing.start_processes(run, nprocs=count, start_method="fork")
