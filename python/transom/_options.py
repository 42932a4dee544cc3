"""The enumerations that `convert` takes, spelled and numbered as in coremltools."""

from enum import Enum, IntEnum


class precision(Enum):  # noqa: N801
    FLOAT16 = "float16"
    FLOAT32 = "float32"


class target(IntEnum):  # noqa: N801
    """The oldest system that a Core ML model must run on. The values are specification versions."""

    iOS13 = macOS10_15 = watchOS6 = tvOS13 = 4  # noqa: N815
    iOS14 = macOS11 = macOS10_16 = watchOS7 = tvOS14 = 5  # noqa: N815
    iOS15 = macOS12 = watchOS8 = tvOS15 = 6  # noqa: N815
    iOS16 = macOS13 = watchOS9 = tvOS16 = 7  # noqa: N815
    iOS17 = macOS14 = watchOS10 = tvOS17 = 8  # noqa: N815
    iOS18 = macOS15 = watchOS11 = tvOS18 = 9  # noqa: N815
    iOS26 = macOS26 = watchOS26 = tvOS26 = 10  # noqa: N815


class colorlayout(Enum):  # noqa: N801
    """In the order of the core's `ColorLayout`."""

    RGB = "RGB"
    BGR = "BGR"
    GRAYSCALE = "G"
    GRAYSCALE_FLOAT16 = "G_FLOAT16"


class ComputeUnit(Enum):
    """Where an app lets Core ML run a model. Transom always runs it on the CPU."""

    ALL = 1
    CPU_AND_GPU = 2
    CPU_ONLY = 3
    CPU_AND_NE = 4
