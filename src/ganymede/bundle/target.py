"""The platform that a bundle is for."""

import re
import sys

from attrs import frozen
from packaging import tags

from ganymede.errors import BadInput

PYTHON = f"python{sys.version_info.major}.{sys.version_info.minor}{'t' if 't' in sys.abiflags else ''}"

_IOS = re.compile(r"ios_(\d+)_(\d+)_((?:arm64|x86_64)_iphone(?:os|simulator))")
_ANDROID = re.compile(r"android_(\d+)_(arm64_v8a|armeabi_v7a|x86_64|x86)")


@frozen
class Target:
    name: str
    is_phone: bool
    markers: dict[str, str]
    """Those that differ from this machine's."""
    wheel_tags: frozenset[tags.Tag]


def read_target(tag: str | None) -> Target:
    """A wheel's platform tag, or None for this machine."""
    if tag is None:
        if sys.platform != "linux":
            raise BadInput("A bundle that has Python in it can be made only on Linux. See --platform.")
        return Target("this machine", False, {}, frozenset(tags.sys_tags()))
    name = re.sub(r"[-.]", "_", tag.lower())
    if ios := _IOS.fullmatch(name):
        system, platforms = "iOS", list(tags.ios_platforms((int(ios[1]), int(ios[2])), ios[3]))
    elif android := _ANDROID.fullmatch(name):
        system, platforms = "Android", list(tags.android_platforms(int(android[1]), android[2]))
    else:
        raise BadInput(
            f"{tag!r} is not the tag of an iOS or Android wheel, such as ios_16_0_arm64_iphoneos or "
            "android_28_arm64_v8a. For this machine, leave --platform out."
        )
    if sys.version_info < (3, 13):
        raise BadInput(
            f"{system} needs Python 3.13 or later, and this is {PYTHON}. "
            "Run this command with the version that the app will have."
        )
    suited = {*tags.cpython_tags(platforms=platforms), *tags.compatible_tags(platforms=platforms)}
    return Target(name, True, {"sys_platform": system.lower(), "platform_system": system}, frozenset(suited))
