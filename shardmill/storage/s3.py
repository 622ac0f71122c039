"""S3 clients, and what their failures mean. boto3 is imported only when one is needed."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from shardmill.base.errors import Error, TransientError

_PASSING_CODES = {"RequestTimeout", "SlowDown", "Throttling", "ThrottlingException"}
_ACCESS_REMEDY = (
    "Check the AWS credentials in the environment and their access to the bucket. "
    "For a public bucket, ask for anonymous access."
)


class NotFound(Error):
    """The bucket has no such key."""


def split_url(url: str) -> tuple[str, str]:
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return bucket, key


def client(
    endpoint_url: str | None = None,
    *,
    anonymous: bool = False,
    profile: str | None = None,
    region: str | None = None,
    verify: str | bool | None = None,
    use_ssl: bool = True,
    timeout: float = 30,
    **credentials: str | None,
) -> Any:
    """A thread-safe client. It does not sign requests when the machine has no credentials.

    `credentials` are boto3's: aws_access_key_id, aws_secret_access_key and aws_session_token.
    """
    import boto3
    from botocore import UNSIGNED
    from botocore.config import Config

    with translating("S3"):
        session = boto3.Session(profile_name=profile, region_name=region, **credentials)
        unsigned = anonymous or session.get_credentials() is None
        config = Config(
            signature_version=UNSIGNED if unsigned else "s3v4",
            connect_timeout=15,
            read_timeout=timeout,
            max_pool_connections=64,
            # One quick second try here; waiting longer is the job of our own retry policy.
            retries={"mode": "standard", "total_max_attempts": 2},
            # We check digests ourselves, and not every S3 server knows the newer checksums.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        try:
            return session.client(
                "s3", endpoint_url=endpoint_url, verify=verify, use_ssl=use_ssl, config=config
            )
        except ValueError:
            raise Error("The S3 endpoint is not a URL. Write it as https://host:port.") from None


@contextmanager
def translating(what: str) -> Iterator[None]:
    """Turn botocore's errors into ours, naming `what`. Its texts, which hold URLs, are dropped."""
    import urllib3
    from botocore import exceptions as boto

    try:
        yield
    except boto.ClientError as error:
        raise _refusal(what, error.response) from None
    except boto.SSLError:
        raise Error(
            f"{what}: the server's certificate is not trusted. Set AWS_CA_BUNDLE to its CA's file."
        ) from None
    except (
        boto.ConnectionError,
        boto.HTTPClientError,
        boto.IncompleteReadError,
        urllib3.exceptions.HTTPError,
    ) as error:
        raise TransientError(
            f"{what}: the connection to S3 failed ({type(error).__name__}). "
            "Check the network and the endpoint."
        ) from None
    except boto.ParamValidationError:
        raise Error(f"{what} is not a valid S3 address. Write it as s3://bucket/key.") from None
    except boto.BotoCoreError as error:
        raise Error(f"{what}: {error}. Check the AWS settings in the environment.") from None


def _refusal(what: str, response: dict[str, Any]) -> Error:
    status = response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
    code = response.get("Error", {}).get("Code", "")
    answer = f"{what}: S3 answered {status}" + (f" {code}." if code != str(status) else ".")
    if status in (408, 429) or (status >= 500 and status != 501) or code in _PASSING_CODES:
        return TransientError(answer)
    if code == "NoSuchBucket":
        return Error(f"{answer} Check the bucket's name and the endpoint.")
    if status == 404:
        return NotFound(f"{answer} Check the address.")
    if status in (401, 403):
        return Error(f"{answer} {_ACCESS_REMEDY}")
    return Error(f"{answer} Check the address, the region and the endpoint.")
