"""Schedulers: which trials go on."""

from tune_magic.core.policies import Rule, SchedulerSettings
from tune_magic.core.spec import OWN_SCHEDULER, Spec
from tune_magic.schedulers.asha import ASHA, Halving
from tune_magic.schedulers.fifo import Fifo
from tune_magic.schedulers.hyperband import Brackets, HyperBand
from tune_magic.schedulers.median import MedianRule, MedianStopping
from tune_magic.schedulers.own import Own
from tune_magic.schedulers.pbt import PBT, Population

DEFAULTS: dict[str, SchedulerSettings] = {made.name: made for made in (ASHA(), MedianStopping(), HyperBand(), PBT())}


def make_rule(spec: Spec, first_steps: int | None) -> Rule:
    name, settings = spec.settings.scheduler, spec.settings.scheduler_settings
    if name == ASHA.name:
        return Halving(**settings)
    if name == MedianStopping.name:
        return MedianRule(**settings)
    if name == HyperBand.name:
        return Brackets(
            settings["grace_period"], settings["reduction_factor"], settings["max_steps"] or first_steps or 1
        )
    if name == PBT.name:
        return Population(spec, first_steps)
    return Own(settings["interval"]) if name == OWN_SCHEDULER else Fifo()
