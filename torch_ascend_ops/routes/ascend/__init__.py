"""Huawei's CANN: finding it, launching its operators, and the routes that are built on them."""
