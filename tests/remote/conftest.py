from remote.fixtures import bucket, s3, s3_port, shards  # noqa: F401
