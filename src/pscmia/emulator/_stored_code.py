"""Where lifted and compiled code is kept between commands."""

from pscmia._user_cache import UserCache

STORED_CODE = UserCache("emulator", ("emulator",), ("llvmlite", "pypcode"))
