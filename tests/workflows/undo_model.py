"""The rules of undoing, as plainly as they can be put."""

from dataclasses import dataclass, field

UNFINISHED = ("PENDING", "RUNNING")


@dataclass(eq=False)
class Run:
    id: str
    state: str = "PENDING"
    is_asleep: bool = False
    # A cancel has reached it, and no retry has come since.
    is_cancelled: bool = False
    # How it will end, once it has begun to undo.
    goal: str | None = None
    # The names of its steps that have an undo: those of unknown outcome, and those that have
    # succeeded and been undone, in that order.
    started: list = field(default_factory=list)
    completed: list = field(default_factory=list)
    undone: list = field(default_factory=list)
    children: list = field(default_factory=list)
    # The children that were unfinished when its cancel took effect. It undoes nothing before them.
    awaited: list = field(default_factory=list)

    @property
    def owed(self):
        """The next to be undone is the last."""
        return [name for name in self.completed if name not in self.undone] + self.started

    @property
    def undo_state(self):
        return "UNSPECIFIED" if not self.goal else "UNDOING" if self.owed else "UNDONE"

    @property
    def is_due(self):
        return self.state == "PENDING" and not (self.is_asleep or self.awaited)

    def settle(self):
        """Follows every change to any run."""
        if not any(child.state in UNFINISHED for child in self.awaited):
            self.awaited = []

    def end_step(self, name, *, succeeds):
        self.started.remove(name)
        self.completed += [name] * succeeds

    def end_try(self, outcome):
        if self.goal:
            self.state = (
                self.goal if not self.owed else "PENDING" if outcome == "LOST" else "FAILED"
            )
        elif outcome == "SUCCEEDED" and not (self.is_cancelled and self.owed):
            self.state = "SUCCEEDED"
        elif self.is_cancelled:
            self._end_badly("CANCELLED")
        elif outcome == "FAILED_PERMANENTLY":
            self._end_badly("FAILED")
        else:
            self.state, self.is_asleep = "PENDING", outcome == "SUSPENDED"

    def _end_badly(self, state):
        self.state, self.is_asleep = state, False
        if self.owed:
            self.state, self.goal = "PENDING", state
        if self.goal == "CANCELLED":
            self.awaited = [child for child in self.children if child.state in UNFINISHED]

    def cancel(self, *, force=False):
        for child in self.children:
            child.cancel()
        if self.state in UNFINISHED and not self.goal:
            self.is_cancelled = True
            if self.state == "PENDING" or force:
                self._end_badly("CANCELLED")
        if self.state in UNFINISHED and force:
            self.state = "CANCELLED" if self.owed else self.goal

    def retry(self):
        """Returns whether it is allowed."""
        if self.state not in ("FAILED", "CANCELLED") or self.undo_state == "UNDONE":
            return False
        self.state, self.is_cancelled, self.awaited = "PENDING", False, []
        return True
