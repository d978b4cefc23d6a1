"""The libraries in which torch_npu looks for an operator, in its order."""

import os
from pathlib import Path

_CUSTOM_LIBRARY = "op_api/lib/libcust_opapi.so"
_LAST_RESORTS = ("ops_infer", "ops_train", "math", "sparse", "fft", "rand")


def _vendor_folders() -> list[Path]:
    root = os.environ.get("ASCEND_OPP_PATH")
    if not root or not (config := Path(root, "vendors/config.ini")).is_file():
        return []
    for line in config.read_text(errors="replace").splitlines():
        if line.startswith("load_priority="):
            return [config.parent / name.strip() for name in line.partition("=")[2].split(",") if name.strip()]
    return []


def operator_libraries() -> list[str]:
    folders = [Path(entry) for entry in os.environ.get("ASCEND_CUSTOM_OPP_PATH", "").split(":") if entry]
    custom = [folder / _CUSTOM_LIBRARY for folder in folders + _vendor_folders()]
    # Like torch_npu, run no code that another user could have planted.
    trusted = [str(path) for path in custom if os.path.isfile(path) and path.stat().st_uid in (0, os.getuid())]
    home = os.environ.get("ASCEND_HOME_PATH")
    split = [path.name for path in Path(home, "lib64").glob("libopapi_*.so")] if home else []
    return [*trusted, *split, "libopapi.so", *(f"libaclnn_{name}.so" for name in _LAST_RESORTS)]
