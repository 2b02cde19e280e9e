"""What runs wait for, and the steps that they have stored."""

import sqlalchemy as sa

from dueline_server.store.tables.base import Name, RowId, Uuid, index_where, metadata, required

# One row for each run that another waits for, in the order given. See `workflows.dependencies`.
dependencies = sa.Table(
    "dependencies",
    metadata,
    sa.Column("seq", RowId, primary_key=True),
    required("run_seq", sa.BigInteger),
    # The position of the run's wait for children, or 0 for its `after`.
    required("step", sa.Integer),
    required("dependency_seq", sa.BigInteger),
    required("dependency_id", Uuid),
    # The dependency's phase if it has finished, and otherwise 0.
    required("ended_as", sa.SmallInteger),
    required("is_fixed", sa.SmallInteger, default=0),
    sa.Index("dependencies_of_run", "run_seq", "step", "seq"),
    sa.Index("dependencies_on_run", "dependency_seq", "seq"),
    index_where("dependencies_unmet", "ended_as != 4", "run_seq", "step", "ended_as"),
)

steps = sa.Table(
    "steps",
    metadata,
    sa.Column("run_seq", sa.BigInteger, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    required("kind", sa.SmallInteger),
    required("name", Name),
    required("number", sa.Integer),
    required("state", sa.SmallInteger),
    required("created_at", sa.BigInteger),
    sa.Column("finished_at", sa.BigInteger),
    sa.Column("deadline_at", sa.BigInteger),
    required("child_count", sa.Integer),
    required("value", sa.LargeBinary),
    sa.Column("item", Name, nullable=False, server_default=""),
    sa.Column("started_at", sa.BigInteger),
    # Where a worker gave none of these two, the step's position stands in. See `domain.steps`.
    sa.Column("finish_order", sa.Integer),
    sa.Column("started_after", sa.Integer),
    sa.Column("arguments", sa.LargeBinary),
    sa.Column("has_undo", sa.SmallInteger),
    # The condition always holds. It keeps the planner from using this index for anything else.
    index_where(
        "steps_by_key", "number > 0", "run_seq", "name", "item", "kind", "number", unique=True
    ),
)

# One row for each call by which a run added a child. `domain.children` explains the columns.
child_calls = sa.Table(
    "child_calls",
    metadata,
    sa.Column("run_seq", sa.BigInteger, primary_key=True),
    sa.Column("identity", Uuid, primary_key=True),
    sa.Column("place", Uuid),
    sa.Column("step", Uuid),
    # This is another run's id if that run absorbed the child.
    required("child_id", Uuid),
    required("epoch", Name),
    required("started_after", sa.Integer),
    required("arguments", sa.LargeBinary),
    index_where("child_calls_by_place", "place IS NOT NULL", "place", "run_seq"),
)

child_series = sa.Table(
    "child_series",
    metadata,
    sa.Column("run_seq", sa.BigInteger, primary_key=True),
    sa.Column("series", Uuid, primary_key=True),
    required("state", sa.LargeBinary),
)

signals = sa.Table(
    "signals",
    metadata,
    sa.Column("run_seq", sa.BigInteger, primary_key=True),
    sa.Column("position", sa.Integer, primary_key=True),
    required("name", Name),
    sa.Column("signal_id", Name),
    required("sent_at", sa.BigInteger),
    # Of this signal and the run's earlier ones.
    required("bytes_so_far", sa.Integer),
    required("consumed", sa.SmallInteger),
    # Once it is consumed, the step has its data.
    sa.Column("data", sa.LargeBinary),
    index_where("signals_unconsumed", "consumed = 0", "run_seq", "name", "position"),
    index_where("signals_by_id", "signal_id IS NOT NULL", "signal_id", "run_seq", unique=True),
)
