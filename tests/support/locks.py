"""Locks written by hand."""

import json

from cclmatrix.jobs.state.lock import Lock

JOB = "test-gloo-none"


def lock_text(**fields):
    defaults = {
        "job": JOB,
        "status": "failed",
        "phase": "run",
        "cclmatrix": "0.1.0",
        "started": "2026-12-01T03:17:00+00:00",
        "source": {"commit": "a" * 40},
        "hardware": {"system": "Ubuntu 24.04", "architecture": "x86_64", "cpus": 48},
        "ranks": 1,
        "seed": 7,
    }
    return json.dumps(defaults | fields)


def make_lock(**fields):
    return Lock.model_validate_json(lock_text(**fields))
