"""An environment in which no contender reports home or reaches beyond loopback."""

import os
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]

_SETTINGS = {
    "AWS_ACCESS_KEY_ID": "testing",
    "AWS_SECRET_ACCESS_KEY": "testing",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "DVC_NO_ANALYTICS": "1",
    "DVC_TEST": "1",  # no look-up of DVC's newest release
    "GIT_AUTHOR_NAME": "benchmark",
    "GIT_AUTHOR_EMAIL": "benchmark@example.invalid",
    "GIT_COMMITTER_NAME": "benchmark",
    "GIT_COMMITTER_EMAIL": "benchmark@example.invalid",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "LITDATA_DISABLE_VERSION_CHECK": "1",
    "NO_PROXY": "127.0.0.1,localhost",
    "no_proxy": "127.0.0.1,localhost",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "PYTHONUNBUFFERED": "1",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on Linux too, this keeps Ray on loopback
    "RAY_USAGE_STATS_ENABLED": "0",
}
_DROPPED = ("AWS_", "DVC_", "GIT_", "HF_", "OMP_", "PREFECT_", "PYTHONDONTWRITE", "RAY_", "XDG_")


def isolated(home: Path, code: Path = CHECKOUT) -> dict[str, str]:
    """Variables for a process whose settings and caches all lie in `home`.

    It imports shardmill from `code`.
    """
    home.mkdir(parents=True, exist_ok=True)
    # Without this file Ray asks the clouds' metadata addresses where it runs, even with its
    # usage statistics off.
    (home / "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
    return {
        **{name: value for name, value in os.environ.items() if not name.startswith(_DROPPED)},
        **_SETTINGS,
        "HOME": str(home),
        "DVC_SITE_CACHE_DIR": str(home / "dvc"),
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "PYTHONPATH": f"{code}{os.pathsep}{CHECKOUT}",
    }
