"""`sample` in two or three launches. definition/grouped_race.py defines its tokens.

1. survey.py reads each row once, and keeps the largest logit of every group of 64 tokens.
2. trim.py applies top-k, and a min-p that comes first. Where few tokens stay, it settles the row by shortlist.py.
3. finish.py settles the other rows: race.py finds a winner, and nucleus.py has it run again until top-p keeps one.

On an A2 a vector instruction has a fixed cost as large as that of 2,000 elements, and sorting is cheap. So vectors are
long, and groups are visited in sorted order, many at a time, until a bound rules out the rest.
"""

from .launches import sample

__all__ = ["sample"]
