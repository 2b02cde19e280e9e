"""`dueline`, broken on purpose: a success is taken from any lease of a running run."""

from dueline_cli.main import main
from dueline_server.store import leases

_succeed_if_held = leases.succeed


def succeed_whoever_holds(tx, results):
    holders = {row[0]: row[1] for row in leases.current(tx, [result[0] for result in results])}
    forged = [(run_id, holders.get(run_id, token), info) for run_id, token, info in results]
    ended = {run_id for run_id, _ in _succeed_if_held(tx, forged)}
    return [(run_id, token) for run_id, token, _ in results if run_id in ended]


if __name__ == "__main__":
    leases.succeed = succeed_whoever_holds
    main()
