"""An exchange under an S3 prefix, for workers that share no folder."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa

from shardmill.base.disk import replacing
from shardmill.storage import s3


@dataclass(frozen=True)
class S3Exchange:
    """Each process takes its credentials and endpoint from its own environment."""

    bucket: str
    prefix: str
    is_local: bool = False

    def _key(self, key: str) -> str:
        return f"{self.prefix}/{key}"

    def _url(self, key: str) -> str:
        return f"s3://{self.bucket}/{self._key(key)}"

    def exists(self, key: str) -> bool:
        with s3.translating(self._url(key)):
            page = s3.client().list_objects_v2(Bucket=self.bucket, Prefix=self._key(key), MaxKeys=1)
        return [item["Key"] for item in page.get("Contents", ())] == [self._key(key)]

    def read(self, key: str, offset: int = 0, size: int | None = None) -> pa.Buffer:
        span = {} if size is None else {"Range": f"bytes={offset}-{offset + size - 1}"}
        with s3.translating(self._url(key)):
            answer = s3.client().get_object(Bucket=self.bucket, Key=self._key(key), **span)
            return pa.py_buffer(answer["Body"].read())

    @contextmanager
    def writing(self, key: str) -> Iterator[Path]:
        with TemporaryDirectory(prefix="shardmill-") as folder:
            yield Path(folder, "file")
            self._upload(Path(folder, "file"), key)

    @contextmanager
    def reading(self, key: str) -> Iterator[Path]:
        with TemporaryDirectory(prefix="shardmill-") as folder:
            self.collect(key, Path(folder, "file"))
            yield Path(folder, "file")

    def share(self, path: Path, key: str) -> str:
        if not self.exists(key):
            self._upload(path, key)
        return key

    def collect(self, key: str, path: Path) -> None:
        with replacing(path) as new, new.open("wb") as out, s3.translating(self._url(key)):
            s3.client().download_fileobj(self.bucket, self._key(key), out)

    def remove(self, prefix: str) -> None:
        whole, client = self._key(prefix), s3.client()
        with s3.translating(self._url(prefix)):
            pages = client.get_paginator("list_objects_v2").paginate(
                Bucket=self.bucket, Prefix=whole
            )
            for page in pages:
                keys = (item["Key"] for item in page.get("Contents", ()))
                if ours := [{"Key": k} for k in keys if k == whole or k.startswith(f"{whole}/")]:
                    client.delete_objects(Bucket=self.bucket, Delete={"Objects": ours})

    def _upload(self, path: Path, key: str) -> None:
        with path.open("rb") as content, s3.translating(self._url(key)):
            s3.client().upload_fileobj(content, self.bucket, self._key(key))
