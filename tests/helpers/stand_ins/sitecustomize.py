"""Python imports this as it starts, in each process of a node that has this folder on its PYTHONPATH."""

import os
import shutil
import sys
import time
from pathlib import Path
from types import ModuleType


def hang(module, name, folder):
    """Storage that hangs: while `folder` has a file of the function's name, a call on a path in it waits."""
    function = getattr(module, name)

    def hanging(path, *arguments, **options):
        while str(path).startswith(str(folder)) and (folder / name).exists():
            (folder / f"in-{name}").touch()
            time.sleep(0.1)
        return function(path, *arguments, **options)

    setattr(module, name, hanging)


def hang_on_torch(sign):
    """An import that never ends, and makes the file `sign` as it begins."""

    def hook(event, arguments):
        if event == "import" and arguments[0] == "torch":
            sign.touch()
            time.sleep(1000)

    sys.addaudithook(hook)


def pretend_gpus(exclusive):
    """GPUs that pass their check, while training runs on the CPU. `exclusive` lists some by name."""

    def examine(recipes, most):
        own = os.environ["CUDA_VISIBLE_DEVICES"]
        time.sleep(1)  # as a real check does, it keeps its GPU until the others have theirs
        return f"pretend GPU {own}", "float32", 1 if own in exclusive else most, own in exclusive

    check = ModuleType("ad2a.training.gpu_check")
    check.fault, check.examine = lambda: "", examine
    sys.modules[check.__name__] = check


if "STAND_IN_GPUS" in os.environ:
    pretend_gpus(os.environ.get("STAND_IN_EXCLUSIVE", "").split(","))
if folder := os.environ.get("STAND_IN_STORAGE"):
    hang(os, "access", Path(folder))
    hang(shutil, "copyfile", Path(folder))
if sign := os.environ.get("STAND_IN_IMPORT"):
    hang_on_torch(Path(sign))
