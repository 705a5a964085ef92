import pytest
from test_until_done import GATES


@pytest.fixture
def gated(world):
    world.configure(gates=GATES, wake={"retry_seconds": 1})
    world.commit({"a": "1"})
