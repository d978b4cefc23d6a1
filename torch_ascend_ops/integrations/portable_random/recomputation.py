"""Refuses a recomputation that would draw other seeds than its forward pass did.

A checkpoint saves the CPU generator's state, and sets it again in the backward pass: a *replay*. All threads share
that generator, and each device's backward pass has a thread of its own. So a replay goes wrong if another thread moved
the generator between the saving and one of the block's draws, or moves it during the replay. Only that is refused.

The caller of each function holds the generator's lock.
"""

import math
from dataclasses import dataclass
from threading import get_ident
from typing import NamedTuple

from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ...core import _torch
from ...errors import InvalidArgumentError
from .call import OP

_OTHER_THREAD = (
    "another thread moved torch's CPU generator during a checkpointed block, so its recomputation would draw other "
    "numbers and give wrong gradients. Pass that thread's draws a generator=torch.Generator() of their own, or move "
    "them into DataLoader workers. If the thread is another device's backward pass, use one device for each process, "
    "or call backward under torch.autograd.set_multithreading_enabled(False)"
)


@dataclass
class _Run:
    """One thread's use of the generator, until another thread moves it."""

    draws: int = 0
    is_interrupted: bool = False


@dataclass
class _Replay:
    backward_id: int
    run: _Run  # of the thread that replays
    draws_left: float  # how many more draws the forward pass made before it was interrupted


class _Bookmark(NamedTuple):
    """When a state was saved."""

    run: _Run
    draws: int  # of the run, until then
    backward_id: int
    replay: _Replay | None  # the one that was under way


_runs: dict[int, _Run] = {}  # by thread, those that are not interrupted
_replays: dict[int, _Replay] = {}  # by thread
_bookmarks = WeakIdKeyDictionary()  # by the tensor of a state


def _interrupt_other_threads() -> _Run:
    """Returns this thread's run."""
    thread = get_ident()
    run = _runs.pop(thread, None) or _Run()
    while _runs:
        _runs.popitem()[1].is_interrupted = True
    _runs[thread] = run
    return run


def _current_replay() -> _Replay | None:
    """One that an error left open ends with its backward pass."""
    replay = _replays.get(get_ident())
    return replay if replay is not None and replay.backward_id == _torch.backward_id() else None


def note_draw() -> bool:
    """Call it before the draw. Returns whether the draw is part of a replay."""
    replay = _current_replay() if _replays else None
    if replay is not None:
        if replay.run.is_interrupted or replay.draws_left == 0:
            raise InvalidArgumentError(OP, _OTHER_THREAD)
        replay.draws_left -= 1
    _interrupt_other_threads().draws += 1
    return replay is not None


def note_seeding() -> None:
    _interrupt_other_threads()


def note_saved(state: Tensor) -> None:
    run = _runs.setdefault(get_ident(), _Run())
    _bookmarks[state] = _Bookmark(run, run.draws, _torch.backward_id(), _current_replay())


def note_setting(state: Tensor, moves: bool) -> None:
    """Call it before the generator is set to `state`. `moves` is whether that differs from its present state."""
    thread = get_ident()
    backward_id = _torch.backward_id()
    run = _interrupt_other_threads() if moves else _runs.setdefault(thread, _Run())
    _replays.pop(thread, None)
    if backward_id == _torch.NO_BACKWARD:
        return
    # Two replays at once would each put back a state of the other's, and the next step would repeat its masks.
    if moves and any(other.backward_id == backward_id for other in _replays.values()):
        raise InvalidArgumentError(OP, _OTHER_THREAD)

    bookmark = _bookmarks.get(state)
    if bookmark is None:  # a copy, of whose forward pass nothing is known
        _replays[thread] = _Replay(backward_id, run, math.inf)
    elif bookmark.backward_id != backward_id:
        draws_left = bookmark.run.draws - bookmark.draws if bookmark.run.is_interrupted else math.inf
        _replays[thread] = _Replay(backward_id, run, draws_left)
    elif bookmark.replay is not None:  # a state of this very pass is put back, and with it what was under way
        _replays[thread] = bookmark.replay
