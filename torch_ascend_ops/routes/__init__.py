"""Where the work is done: in C++ on a CPU, in CANN or Triton on a device, in torch ops, or on the host."""
