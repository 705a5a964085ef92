import pytest

from lists import List


@pytest.fixture
def todo(world):
    world.configure(wake={"retry_seconds": 1})
    return List(world)
