"""Support for other libraries, with one module or folder for each.

Each has a `register()`, which adds it to the registries in `tune_magic.registry`. Every process calls them all, so
neither that function nor the module that holds it may import the library, or a module of ours that is slow to load.
"""

from tune_magic.integrations import (
    catboost,
    fixed_seeds,
    gymnasium,
    ipython,
    joblib,
    keras,
    lightgbm,
    lightning,
    matplotlib,
    model_files,
    numba,
    numpy,
    optuna,
    outputs,
    pandas,
    plotly,
    pytorch,
    ray,
    ray_tune,
    scipy,
    sklearn,
    tqdm,
    trackers,
    transformers,
    xgboost,
)


def register() -> None:
    # Settings are stored and applied in this order.
    for library in (
        pytorch,
        sklearn,
        numpy,
        pandas,
        scipy,
        numba,
        keras,
        xgboost,
        lightgbm,
        catboost,
        lightning,
        transformers,
        model_files,
        fixed_seeds,
        matplotlib,
        gymnasium,
        optuna,
        outputs,
        ipython,
        tqdm,
        plotly,
        joblib,
        ray,
        ray_tune,
        trackers,
    ):
        library.register()
