"""A worker on a thread of its own, as the `dueline_server` fixture starts one."""

import threading
from concurrent.futures import Future

from dueline._worker.worker import Worker


class ThreadedWorker(Worker):
    def start(self) -> None:
        self._ended: Future[None] = Future()
        self._was_stopped = False
        threading.Thread(target=self._work, name="dueline-test-worker", daemon=True).start()

    def stop(self) -> None:
        self._was_stopped = True
        super().stop()

    def is_working(self) -> bool:
        """Waits for a worker that was stopped to end. Raises the error that ended it, if any."""
        if self._was_stopped or self._ended.done():
            self._ended.result()
            return False
        return True

    def join(self) -> None:
        """Stops the worker and waits for it. Raises the error that ended it, if any."""
        self.stop()
        self._ended.result()

    def _work(self) -> None:
        try:
            self.run()
        except BaseException as error:
            self._ended.set_exception(error)
        else:
            self._ended.set_result(None)
