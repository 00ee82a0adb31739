"""Ways to do a run's jobs in a test."""

import math

import numpy as np

from ad2a.trials import worker
from ad2a.trials.job import Outcome
from search.driver import search
from tests.helpers import runs


def weight(job, name):
    losses = job.work.adaptation.losses if job.work.adaptation else ()
    return next((loss.weight for loss in losses if loss.weight_name == name), 0)


def instant(job, context):
    """Stands in for training where only the queue's logic is under test."""
    value = -abs(math.log(weight(job, "alpha") + 0.01) + 2) - weight(job, "beta")
    return Outcome("done", scores={"source_auc": value, "source_loss": 1.0})


def drain(study, out, slots, seed=0, work=instant, most=math.inf, cohort=None):
    """Run jobs side by side, finishing them in a random order. Returns the queue and the jobs."""
    (queue, context), rng, jobs = runs.open_queue(search(study), out, cohort), np.random.default_rng(seed), []
    while len(jobs) < most:
        while len(queue.running) < slots and (job := queue.next_job()):
            jobs.append(job)
        if not queue.running:
            break
        job = list(queue.running)[rng.integers(len(queue.running))]
        queue.finish(job, work(job, context))
    return queue, jobs


def recording(jobs):
    def work(job, context):
        jobs.append(job)
        return worker.perform(job, context)

    return work
