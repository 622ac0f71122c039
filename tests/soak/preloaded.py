"""What a refresh imports and loads, so that its process starts in milliseconds."""

import gc
import importlib
import pkgutil
from functools import cache

import boto3
from botocore.loaders import JSONFileLoader

import shardmill
from shardmill.base.values import Value

_LIBRARIES = (
    *("s3fs", "dvc_s3", "scmrepo.git", "pygit2", "dulwich.repo", "networkx", "duckdb"),
    *("dvc.repo.push", "dvc.repo.status", "dvc.repo.checkout", "dvc.repo.graph", "dvc.parsing"),
    *("dvc.config_schema", "dvc.utils.strictyaml", "dvc.fs.dvc", "dvc.data_cloud", "dvc.schema"),
    *("dvc_data.index.push", "dvc_data.index.fetch", "distributed", "prefect_dask"),
    *("boto3.s3.inject", "dulwich.worktree", "dulwich.index", "dvc.repo.index", "dvc.repo.plots"),
    *("dvc.repo.stage", "dvc.repo.metrics", "dvc.repo.params", "dvc.scm", "dvc_render"),
    *("tokenizers", "dvc.cli.parser", "dvc.repo.reproduce", "pyarrow.parquet"),
    *("pandas", "pyarrow.pandas_compat", "numpy.random", "dulwich.ignore", "dvc.cachemgr"),
    *("dvc.dirs", "dvc.repo.artifacts", "dvc.repo.datasets", "dvc_data.hashfile.db.local"),
)
_WITH_TORCH = ("shardmill.loading", "shardmill.integrations", "shardmill.cli.tune")


def _build_validators(model):
    model.model_rebuild(raise_errors=False)
    for subclass in model.__subclasses__():
        _build_validators(subclass)


for name in _LIBRARIES:
    importlib.import_module(name)
importlib.import_module("tests.soak.plain_dvc")  # before shardmill corrects DVC
for folder in pkgutil.iter_modules(shardmill.__path__, "shardmill."):
    if folder.ispkg and not folder.name.startswith(_WITH_TORCH):
        for module in pkgutil.walk_packages(
            importlib.import_module(folder.name).__path__, f"{folder.name}."
        ):
            if not module.name.startswith(_WITH_TORCH) and not module.name.endswith(".pt"):
                importlib.import_module(module.name)
importlib.import_module("tests.soak.writers")
_build_validators(Value)
JSONFileLoader.load_file = staticmethod(cache(JSONFileLoader().load_file))
boto3.Session().client("s3")  # which reads megabytes of JSON that describe the service
gc.freeze()  # or each process would copy every page as it looked for cycles
