"""From a config to its team."""

import pkgutil
from collections.abc import Iterator
from contextlib import contextmanager

from returnn_core import Config, UserError
from returnn_core_engine_torch.distributed.launch import find_launch
from returnn_core_engine_torch.distributed.options import is_distributed, read_options, warn_of_idle_options
from returnn_core_engine_torch.distributed.team import Team

_TEAMS = {
    "grad": "ddp:DdpTeam",
    "grad_explicit": "explicit:ExplicitTeam",
    "param": "averaging:AveragingTeam",
    "fsdp": "fsdp:FsdpTeam",
}


@contextmanager
def joined(config: Config, *, training: bool) -> Iterator[Team]:
    """If the block fails on one rank, all end."""
    if (launch := find_launch(config)) is None:
        if training and is_distributed(config):
            raise UserError(
                "The config sets torch_distributed, but no launcher has set RANK and WORLD_SIZE. Start it as in "
                "`torchrun --standalone --nproc-per-node 2 -m returnn_core run CONFIG`, or train in one process "
                "with ++torch_distributed None."
            )
        yield Team()
        return
    options = read_options(config)
    warn_of_idle_options(config, options.reduce_type)
    team = pkgutil.resolve_name(f"{__package__}.{_TEAMS[options.reduce_type]}")(config, options, launch)
    with team.watched():
        yield team
