"""An order that starts from an event, waits for its payment, and refunds it if it is cancelled.

Start a server, and then run this file. It places an order, pays for it, and cancels it.
"""

import threading
import time
from datetime import timedelta

from dueline import Client, Context, Step, Task, Worker, task


def capture(ctx: Context, amount: int) -> str:
    print(f"captured {amount}", flush=True)
    # A real payment service would take this key, and so capture once however often it is asked.
    return ctx.step_key


def refund(payment: str) -> None:
    print("refunded", flush=True)


@task
def fulfil(ctx: Context, order: int) -> None:
    paid = ctx.wait_for_event("order.paid", key=order, timeout=timedelta(days=2))
    ctx.step(Step("capture", undo=refund), capture, ctx, paid["amount"])
    ctx.wait("cooling off", timedelta(days=1))
    ctx.step("ship", print, f"shipped order {order}")


@task
def send_receipt(ctx: Context, order: int, email: str) -> None:
    print(f"receipt for order {order} to {email}", flush=True)


@task
def count_sale(ctx: Context, order: int) -> None:
    print(f"counted order {order}", flush=True)


def main() -> None:
    subscribers: list[Task[..., None]] = [fulfil, send_receipt, count_sale]
    with Client() as client:
        for each in subscribers:
            client.upsert_job(each.job(each.name).on_event("order.placed"))
        order = time.time_ns() // 1_000_000
        placed = client.publish("order.placed", {"order": order, "email": "ann@example.com"})
        # The payment service knows only the order's number, and no worker has started yet.
        client.publish("order.paid", {"amount": 1999}, key=order)

        worker = Worker(tasks=subscribers)
        working = threading.Thread(target=worker.run)
        working.start()
        [run] = [r for r in map(client.get_run, placed.run_ids) if r.job_type == fulfil.name]
        while "cooling off" not in client.explain(run_id=run.id)[0].message:
            time.sleep(0.1)
        client.cancel_run(run.id)
        for run_id in placed.run_ids:
            client.wait_for_run(run_id)
        worker.stop()
        working.join()


if __name__ == "__main__":
    main()
