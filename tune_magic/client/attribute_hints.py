"""What to write instead, for the attributes that scikit-learn, Optuna and Ray Tune lead people to try."""

from collections.abc import Mapping

from tune_magic.model.errors import did_you_mean

_MODEL = "load().model, where `model` is the cell's name for it"
_OF_MODELS = ("model", "estimator", "pipeline", "predict", "predict_proba")
ON_TRIAL = {
    **dict.fromkeys(("params", "hyperparameters"), "config"),
    **dict.fromkeys(("value", "values", "score", "metrics"), "result"),
    **dict.fromkeys(_OF_MODELS, _MODEL),
    "checkpoint": "load()",
    "number": "id",
    "status": "state",
}
ON_EXPERIMENT = {
    **{f"best_{theirs}": f"best.{ours}" for theirs, ours in ON_TRIAL.items()},
    **dict.fromkeys(_OF_MODELS, f"best.{_MODEL}"),
    **dict.fromkeys(("best_trial", "get_best_trial", "get_best_result"), "best"),
    **dict.fromkeys(("best_config", "config", "params"), "best.config"),
    **dict.fromkeys(("cv_results", "trials_dataframe", "get_dataframe", "results_df"), "results()"),
    **dict.fromkeys(("best_trials", "pareto_front"), "pareto"),
    "best_result": "best.result",
    **dict.fromkeys(("study", "user_attrs", "direction", "directions", "get_trials"), "to_optuna()"),
    "load": "best.load()",
    "status": "state",
    "stop": "kill() or .pause()",
}


def missing(owner: object, name: str, hints: Mapping[str, str]) -> AttributeError:
    kind = type(owner)
    ours = hints.get(name.rstrip("_"))
    hint = f" Use .{ours}." if ours else did_you_mean(name, (known for known in dir(kind) if known[0] != "_"))
    return AttributeError(f"{kind.__name__} has no attribute {name}.{hint}")
