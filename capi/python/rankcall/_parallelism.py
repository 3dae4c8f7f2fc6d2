"""How much of the machine the library may use."""

from . import _arguments
from ._library import invoke


def set_parallelism(threads: int) -> None:
    """Sets how many threads may run the library's code at once, in the whole process. The default is 2."""
    invoke("set_parallelism", _arguments.integer("threads", threads, 1, 1024))
