"""Long solves tell where they are, and end when their caller gives up."""

import os
import signal
import threading
import time

import pytest
import toys

import diffadvocate as da
from diffadvocate._util.parallel import in_parallel
from diffadvocate._util.progress import heed


def test_a_job_that_nobody_waits_for_ends_at_its_next_step():
    has_started, waited = threading.Event(), []

    def work(job):
        if job == 0:
            has_started.wait(60)
            raise KeyboardInterrupt
        has_started.set()
        for _ in range(6000):
            heed()
            time.sleep(0.01)
        waited.append(job)

    with pytest.raises(KeyboardInterrupt):
        in_parallel(work, [0, 1])
    assert not waited


def test_a_proof_reports_while_it_works_and_stops_at_ctrl_c(monkeypatch):
    monkeypatch.setattr("diffadvocate._util.progress.SECONDS_BETWEEN_REPEATS", 0)
    problem, labels = toys.problem(toys.gaussians(dimensions=5)), []

    def interrupt_the_proof(label, done, total):
        labels.append(label)
        if labels.count("Proving the limit") == 20:
            os.kill(os.getpid(), signal.SIGINT)

    # A job that a shell started in the background has inherited a deaf ear for the signal.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            da.bound(problem, progress=interrupt_the_proof)
    finally:
        signal.signal(signal.SIGINT, inherited)
    # The whole proof has thousands of steps.
    assert labels.count("Proving the limit") < 200
    assert not any("worker" in thread.name for thread in threading.enumerate())
