"""A stand-in for CANN on host memory, under which the real torch_npu wheel runs. See docs/testing.md."""
