"""The version of this package, which must equal that in include/rankcall/base.h."""

VERSION = (0, 1, 0)
