import pytest
from support.studies import full_study


@pytest.fixture
def result():
    return full_study()
