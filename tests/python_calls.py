"""Counts the Python that a call runs, which unlike its time is the same on a busy machine."""

import sys
from pathlib import Path

import torch_ascend_ops as ao

PACKAGE = str(Path(ao.__file__).parent)


def list_our_functions(call):
    """The names of the package's functions that `call` enters, once it has been made twice before."""
    call(), call()
    names = []

    def record(frame, event, argument):
        if event == "call" and frame.f_code.co_filename.startswith(PACKAGE):
            names.append(frame.f_code.co_name)

    sys.setprofile(record)
    try:
        call()
    finally:
        sys.setprofile(None)
    return names


def count_our_functions(call):
    return len(list_our_functions(call))
