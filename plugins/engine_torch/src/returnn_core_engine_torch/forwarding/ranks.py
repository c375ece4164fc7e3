"""Several ranks take turns at the batches of a single process, and the leader gets the outputs in their order."""

from collections.abc import Iterator
from contextlib import ExitStack

from returnn_core.kit import log
from returnn_core_engine_torch.device import wanted_device
from returnn_core_engine_torch.distributed.launch import find_launch
from returnn_core_engine_torch.distributed.several import SeveralRanks
from returnn_core_engine_torch.forwarding.outputs import Computed
from returnn_core_engine_torch.job import TorchJob
from returnn_core_training.process import stop_for


class ForwardTeam(SeveralRanks):
    """Each rank holds the whole model, whatever the `reduce_type`."""

    def in_order(self, own: Iterator[Computed]) -> Iterator[Computed]:
        """Computes a batch on each rank at a time. Only the leader gets any."""
        waiting: list[Computed] = []
        while True:
            computed = next(own, None)
            number = computed.end.batches if computed else 0
            rows = self._group.all_gather_numbers([number, self.stop.signal or 0], "finish its batch")
            numbers = {rank: int(row[0]) for rank, row in enumerate(rows) if row[0]}
            if not numbers:
                yield from waiting
                return
            waiting += self._gather(computed, list(numbers))
            waiting.sort(key=lambda batch: batch.end.batches)
            # A rank is ahead if a whole batch of its share was unreadable. Up to here, no other batch can come.
            complete = min(numbers.values()) + self.size - 1
            while waiting and waiting[0].end.batches <= complete:
                yield waiting.pop(0)
            stop_for(int(max(signal for _, signal in rows)))

    def _gather(self, computed: Computed | None, senders: list[int]) -> list[Computed]:
        purpose = "bring the outputs to rank 0"
        if not self.is_leader:
            if computed:
                self._group.send(computed, 0, purpose)
            return []
        own = [computed] if computed else []
        return own + [self._group.receive(rank, purpose) for rank in senders if rank != 0]


def join_ranks(job: TorchJob, together: ExitStack) -> ForwardTeam | None:
    """None for a single process. Until `together` closes, a failure on one rank ends all."""
    options = job.distributed.torch_distributed
    launch = find_launch() if options else None
    if not options or launch is None or launch.size == 1 or not job.forward.forward_on_all_ranks:
        return None
    team = ForwardTeam(wanted_device(job.device), options, launch)
    together.enter_context(team.watched())
    log.info("%d ranks divide the batches, and rank 0 runs the callback.", team.size)
    return team
