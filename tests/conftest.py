import gc
import os
import signal
from functools import cache

from botocore.loaders import JSONFileLoader
from hypothesis import HealthCheck, settings

# No test may find real credentials, go through a proxy or ask the instance metadata service.
for name in list(os.environ):
    if name.startswith(
        ("ANTHROPIC_", "AWS_", "OPENAI_", "AZURE_OPENAI_", "REQUESTS_CA_BUNDLE")
    ) or name.lower().endswith("_proxy"):
        del os.environ[name]
os.environ.update(
    AWS_EC2_METADATA_DISABLED="true",
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummy",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    OPENAI_API_KEY="dummy",
    OPENAI_BASE_URL="http://127.0.0.1:9/v1",
)

# A shell starts a background job with Ctrl-C ignored, which the commands under test would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")

# Each boto3 session would parse the same megabytes of JSON again, and each Bedrock provider has a session.
JSONFileLoader.load_file = staticmethod(cache(JSONFileLoader().load_file))

# With Python's default of 700, the garbage collector takes a fifth of the tests' time.
gc.set_threshold(50_000)


def pytest_collection_finish():
    # Many tests collect garbage. Without this, each would walk every imported module and collected test.
    gc.collect()
    gc.freeze()
