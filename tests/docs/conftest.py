from tests.failure.conftest import bucket, processes, s3_server

__all__ = ["bucket", "processes", "s3_server"]
