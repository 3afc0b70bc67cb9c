import pytest


@pytest.fixture(scope="session")
def few(digits):
    return digits[0][:150], digits[1][:150]
