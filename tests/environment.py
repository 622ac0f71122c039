"""An environment in which nothing reaches beyond loopback or the user's own settings."""

import os
import sys
from pathlib import Path

_USERS_OWN = (
    *("PREFECT_", "AWS_", "AZURE_", "GOOGLE_", "GCE_"),
    *("GIT_DIR", "GIT_INDEX", "PYTHONDONTWRITEBYTECODE"),
)


def isolate(home):
    home.mkdir(exist_ok=True)
    for name in list(os.environ):
        if name.startswith(_USERS_OWN):
            del os.environ[name]
    os.environ.update(
        PATH=f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        PREFECT_HOME=str(home / f"prefect-{os.getpid()}"),
        PREFECT_SERVER_ANALYTICS_ENABLED="false",
        PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY="false",
        PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT="false",
        DO_NOT_TRACK="1",
        DVC_NO_ANALYTICS="1",
        DVC_TEST="1",  # no look-up of DVC's newest release
        DVC_SITE_CACHE_DIR=str(home / "dvc"),
        HF_HUB_DISABLE_TELEMETRY="1",
        HF_HOME=str(home / "huggingface"),
        HF_HUB_OFFLINE="1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_ACCESS_KEY_ID="testing",
        AWS_SECRET_ACCESS_KEY="testing",
        AWS_DEFAULT_REGION="us-east-1",
        AWS_ENDPOINT_URL="http://127.0.0.1:9",
        # Both clouds' default credentials end at a metadata address. These take that step out.
        NO_GCE_CHECK="true",
        AZURE_TOKEN_CREDENTIALS="EnvironmentCredential",
        GCSFS_NO_TELEMETRY="1",  # which asks that address too, even for an anonymous client
        GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT="false",  # gRPC, which the emulator does not speak
        STORAGE_EMULATOR_HOST="http://127.0.0.1:9",
        CLOUDSDK_CONFIG=str(home / "gcloud"),
        AZURE_CONFIG_DIR=str(home / "azure"),
        GIT_AUTHOR_NAME="test",
        GIT_AUTHOR_EMAIL="test@example.invalid",
        GIT_COMMITTER_NAME="test",
        GIT_COMMITTER_EMAIL="test@example.invalid",
        SHARDMILL_RETRY_SECONDS="0",  # no test waits out an outage unless it asks to
        OMP_NUM_THREADS="1",
    )
