"""From a job to its team."""

import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager

from returnn_core import UserError
from returnn_core.kit import log
from returnn_core_engine_torch.device import wanted_device
from returnn_core_engine_torch.distributed.launch import find_launch
from returnn_core_engine_torch.distributed.team import Team
from returnn_core_engine_torch.job import TorchJob

_TEAMS = {
    "grad": "ddp:DdpTeam",
    "grad_explicit": "explicit:ExplicitTeam",
    "param": "averaging:AveragingTeam",
    "fsdp": "fsdp:FsdpTeam",
}


@contextmanager
def join_team(job: TorchJob) -> Iterator[Team]:
    """If the block fails on one rank, all end."""
    options = job.distributed.torch_distributed
    launch = find_launch() if options else None
    if not options or launch is None:
        if options and job.task == "train":
            raise UserError(
                "The config sets torch_distributed, but no launcher has set RANK and WORLD_SIZE. Start it as in "
                "`torchrun --standalone --nproc-per-node 2 -m returnn_core run CONFIG`, or train in one process "
                "with ++torch_distributed None."
            )
        yield Team()
        return
    for name in options.idle:
        log.warning(
            "torch_distributed: the option %r has no effect with the reduce_type %r.", name, options.reduce_type
        )
    team_class = pkgutil.resolve_name(f"{__package__}.{_TEAMS[options.reduce_type]}")
    team = team_class(wanted_device(job.device), options, launch)
    with team.watched():
        yield team
