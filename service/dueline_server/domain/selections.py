"""The runs that a dry run counted, as text that the caller hands back with the real call.

The text names each run, so no server has to remember it. It can only narrow a filter, and
therefore needs no signature.
"""

import base64
import struct
import zlib
from itertools import accumulate, pairwise
from typing import NamedTuple

from dueline_server.domain.errors import Invalid

# The text of this many runs fits in a request of 4 MiB, however they are scattered.
MOST_RUNS = 1_000_000
_NUMBER = struct.Struct("<q")
_UNBOUNDED = -1


class Selection(NamedTuple):
    counted_at: int
    # How many other runs a cancel may take with these. None if there were too many to count.
    most_others: int | None
    seqs: frozenset[int]

    def encode(self) -> str:
        # The gaps between seqs are small and alike, so they compress well.
        gaps = [later - earlier for earlier, later in pairwise([0, *sorted(self.seqs)])]
        others = _UNBOUNDED if self.most_others is None else self.most_others
        packed = b"".join(map(_NUMBER.pack, [self.counted_at, others, *gaps]))
        return base64.urlsafe_b64encode(zlib.compress(packed)).decode()

    @staticmethod
    def decode(text: str) -> "Selection":
        inflater = zlib.decompressobj()
        try:
            most_bytes = (MOST_RUNS + 3) * _NUMBER.size
            packed = inflater.decompress(base64.urlsafe_b64decode(text), most_bytes)
            counted_at, others, *gaps = (number for (number,) in _NUMBER.iter_unpack(packed))
        except (ValueError, zlib.error, struct.error):
            raise _not_a_selection() from None
        if not inflater.eof or min(gaps, default=1) < 1 or max(counted_at, sum(gaps)) >= 2**62:
            raise _not_a_selection()
        return Selection(counted_at, None if others < 0 else others, frozenset(accumulate(gaps)))


def _not_a_selection() -> Invalid:
    return Invalid("selection", "must be the whole selection of a dry run, unchanged")
