"""Whether a device still works after a proof has failed on it.

torch_npu's ops and Triton's launches go through a queue. One that fails there raises once, and ends the queue for
good: every later op is dropped without an error, and its result is whatever the memory held.
"""

import torch

from ...core.transfers import CPU


def still_works(device: torch.device) -> bool:
    """Tries a copy within the device, which is queued and which every chip can do.

    Copies to and from the host bypass the queue, so they can set the test up and read its result.
    """
    expected = torch.arange(1, 9, dtype=torch.int32, device=CPU)
    try:
        source = expected.to(device)
        target = torch.zeros_like(expected).to(device)
        return torch.equal(target.copy_(source).cpu(), expected)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError:
        return False
