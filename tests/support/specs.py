from tune_magic.client.capture.trial_code import Code
from tune_magic.client.declaration.policies import Policies
from tune_magic.model.run import RunRecord
from tune_magic.model.spaces.distributions import uniform
from tune_magic.model.spaces.space import build_space
from tune_magic.model.spec import Program, Settings, Spec

_POLICIES = ("search", "scheduler", "callbacks", "points")


def declare(space=None, conditional=(), **options):
    """A spec, and the objects that would be stored with its code."""
    built, objects = build_space({"x": uniform(0, 1)} if space is None else space, tuple(conditional))
    policies = Policies(options, built, objects, Code([{}]), "metric" in options)
    settings = {"seed": 0, **{name: value for name, value in options.items() if name not in _POLICIES}}
    spec = Spec(Settings(**settings | policies.settings), built, Program("0" * 32))
    return spec, {"policies": policies.objects, "objects": objects}


def make_spec(space=None, **options):
    return declare(space, **options)[0]


def run_of(spec, number=1):
    return RunRecord(number, spec, spec.settings, created=0.0)


def make_run(number=1, **options):
    return run_of(make_spec(**options), number)
