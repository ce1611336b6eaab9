"""The schedulers, which decide which trials go on. Each implements `engine.interfaces.TrialScheduler`."""

from functools import partial

from tune_magic.engine.interfaces import SchedulerFactory, TrialScheduler
from tune_magic.model.spec import OWN_SCHEDULER, PROMOTION, Spec
from tune_magic.schedulers.asha import ASHA, AshaScheduler
from tune_magic.schedulers.fifo import FifoScheduler
from tune_magic.schedulers.hyperband import HyperBand, HyperBandScheduler
from tune_magic.schedulers.median import MedianScheduler, MedianStopping
from tune_magic.schedulers.pareto import ParetoScheduler
from tune_magic.schedulers.pbt import PBT, PbtScheduler
from tune_magic.schedulers.plugin import PluginScheduler
from tune_magic.schedulers.promotion import PromotionScheduler
from tune_magic.schedulers.settings import SchedulerSettings

_CONFIGURABLE: dict[type[SchedulerSettings], SchedulerFactory] = {
    ASHA: AshaScheduler,
    MedianStopping: MedianScheduler,
    HyperBand: HyperBandScheduler,
    PBT: PbtScheduler,
}
"""Each scheduler, by the class of its settings. Its name must also be in `model.settings.options.SCHEDULERS`."""

DEFAULTS = {settings.name: settings() for settings in _CONFIGURABLE}
_BY_NAME: dict[str, SchedulerFactory] = {
    "fifo": FifoScheduler,
    OWN_SCHEDULER: PluginScheduler,
    PROMOTION: PromotionScheduler,
}
_BY_NAME |= {settings.name: scheduler for settings, scheduler in _CONFIGURABLE.items()}


def make_scheduler(spec: Spec, first_steps: int | None) -> TrialScheduler:
    make = partial(_BY_NAME[spec.settings.scheduler], spec, first_steps)
    weighs_trade_offs = spec.settings.objectives.have_trade_offs and spec.settings.scheduler in DEFAULTS
    return ParetoScheduler(make) if weighs_trade_offs else make()
