"""Where the work is done: in torch ops, in C++ on the CPU, or in CANN."""
