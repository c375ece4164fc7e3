"""The keys of the observers that need torch."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import attrs

from returnn_core import Config, UserError
from returnn_core.kit import check_options, whole_number
from returnn_core_training.job import Section, key, readers

LOG_INTERVAL = "log_every_n_train_steps"
OWN_PROFILE_OPTIONS = ("exit_after_profile", "once", "ranks")


@attrs.frozen
class TrackerOptions:
    interval: int = 100
    arguments: Mapping[str, Any] = attrs.field(factory=dict)  # For the tracker's own library.


def _tracker_options(config: Config, name: str) -> TrackerOptions:
    arguments = readers.mapping(config, name)
    interval = arguments.pop(LOG_INTERVAL, TrackerOptions().interval)
    return TrackerOptions(whole_number(interval, LOG_INTERVAL, 1), arguments)


def _wandb_options(config: Config, name: str) -> TrackerOptions | None:
    if config.typed_value(name) in (False, 0):
        return None
    return _tracker_options(config, name)


@attrs.frozen(kw_only=True)
class ProfileSchedule:
    """The arguments of `torch.profiler.schedule`."""

    skip_first: int = 10
    wait: int = 5
    warmup: int = 3
    active: int = 3
    repeat: int = 1

    def __attrs_post_init__(self) -> None:
        for name, value in self.arguments.items():
            whole_number(value, f"{name} in the schedule of torch_profile", int(name in ("active", "repeat")))

    @property
    def arguments(self) -> dict[str, int]:
        return attrs.asdict(self)

    @property
    def num_steps(self) -> int:
        return self.skip_first + self.repeat * (self.wait + self.warmup + self.active)


@attrs.frozen(kw_only=True)
class ProfileOptions:
    schedule: ProfileSchedule = ProfileSchedule()
    exit_after_profile: bool = True
    once: bool = False
    ranks: Sequence[int] | Literal["all"] | None = None
    arguments: Mapping[str, Any] = attrs.field(factory=dict)  # For `torch.profiler.profile`.


def _profile_options(config: Config, name: str) -> ProfileOptions | None:
    if not isinstance(config.typed_value(name), Mapping):
        return ProfileOptions() if config.is_true(name) else None
    arguments = readers.mapping(config, name)
    own = {option: arguments.pop(option) for option in OWN_PROFILE_OPTIONS if option in arguments}
    if own.get("ranks") not in (None, "all") and not isinstance(own["ranks"], list | tuple):
        raise UserError(f"ranks in {name} is {own['ranks']!r:.80}. Use a list of ranks, or 'all'.")
    schedule = readers.as_dict(arguments.pop("schedule", None), f"The schedule of {name}")
    check_options(ProfileSchedule, schedule, f"The schedule of {name}")
    return ProfileOptions(schedule=ProfileSchedule(**schedule), arguments=arguments, **own)


@attrs.frozen(kw_only=True)
class ObserverKeys(Section):
    """Further ways to follow a run."""

    torch_log_memory_usage: bool = key(readers.switch, False, "Adds CUDA memory to the lines for steps and passes")
    use_tensorboard: bool = key(readers.switch, False, "Scalars under `./runs`. Needs `tensorboard`.", tasks=["train"])
    tensorboard_opts: TrackerOptions = key(
        _tracker_options,
        TrackerOptions(),
        f"`{LOG_INTERVAL}` ({TrackerOptions().interval}), and arguments of `SummaryWriter`",
        default_doc="none",
        tasks=["train"],
    )
    wandb_opts: TrackerOptions | None = key(
        _wandb_options,
        None,
        f"Reports to [Weights & Biases](steering.md#trackers): `{LOG_INTERVAL}`, and arguments of `wandb.init`",
        tasks=["train", "eval", "forward"],
    )
    torch_profile: ProfileOptions | None = key(
        _profile_options,
        None,
        "True, or options: writes [a trace](steering.md#profiling) of a few steps",
        tasks=["train"],
    )
    use_lovely_tensors: bool = key(readers.switch, False, "Tensors print as summaries. Needs `lovely-tensors`.")
