from transom._mil.types import *  # noqa: F403
from transom.converters.mil.mil.types import symbolic as symbolic
