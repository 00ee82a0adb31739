"""Whole runs through the command line, on real Ray."""

import importlib.metadata
import os
import re
import shutil
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
import tomlkit

from ablations.grid import ablation
from ad2a.runs.results import Results
from tests.helpers import runs
from tests.helpers.installing import installed

GRID = {
    "seeds": [0, 1],
    "transfers": ["site-A -> site-B", "site-A -> site-C"],
    "train": {"epochs": 8, "pretrain_epochs": 3},
}
TRIES_PORTS = int(importlib.metadata.version("ray").split(".")[1]) < 61


def can_isolate():
    tools = all(map(shutil.which, ("unshare", "strace", "ip")))
    return tools and subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode == 0


def start(*arguments, mark, **options):
    """`mark` passes through the environment to every process of the run."""
    environment = os.environ | {"AD2A_TEST_MARK": str(mark), "SPT_NOENV": "1"}
    command = [*runs.CLI, *map(str, arguments)]
    return subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options
    )


def survivors(mark, patience=30):
    def marked():
        found = psutil.process_iter(["environ", "status", "name"])
        return [
            p
            for p in found
            if (p.info["environ"] or {}).get("AD2A_TEST_MARK") == str(mark) and p.info["status"] != "zombie"
        ]

    deadline = time.time() + patience
    while (left := marked()) and time.time() < deadline:
        time.sleep(0.2)
    return left


def wait_for(condition, process, pause=0.02):
    while not condition():
        if process.poll() is not None:
            return False
        time.sleep(pause)
    return True


def epochs_on_disk(run):
    return sum(path.stat().st_size for path in run.glob("stages/*/history.safetensors"))


@pytest.fixture(scope="module")
def undisturbed(tiny, tmp_path_factory):
    return runs.serially(ablation(runs.study(tiny, **GRID)), tmp_path_factory.mktemp("calm") / "run")


def assert_equal_runs(run, undisturbed):
    results, columns = Results(run), ["trial", "state", "epochs", "objective", "selected", "target_auc"]
    assert results.trials[columns].equals(undisturbed.trials[columns])
    assert runs.all_probabilities(results) == runs.all_probabilities(undisturbed)
    assert not list(run.rglob(".partial-*"))


def addresses_in(trace):
    """Those that are used. An older Ray tries ports on 0.0.0.0, with sockets that it closes without listening."""
    used, bound = set(), {}
    for thread, call, socket, rest in re.findall(r"(?m)^(\d+) +(\w+)\((\d+)(.*)", trace):
        found = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]*)"', rest)
        if call == "bind":
            bound[thread, socket] = found
        if call == "listen":
            used.update(bound[thread, socket])
        elif not (call == "bind" and found == ["0.0.0.0"] and TRIES_PORTS):
            used.update(found)
    return used


@pytest.mark.skipif(
    not can_isolate(), reason="needs unshare, strace and the right to make a network namespace"
)
def test_a_search_runs_to_its_report_on_loopback_only(tiny, tmp_path):
    study, run, trace = runs.study_file(tmp_path, tiny), tmp_path / "run", tmp_path / "trace"
    traced = [
        "strace",
        "-f",
        "--seccomp-bpf",
        "-e",
        "trace=connect,bind,listen,sendto",
        "-o",
        trace,
        *runs.CLI,
    ]
    isolated = ["unshare", "-n", "sh", "-c", 'ip link set lo up && exec "$@"', "sh", *traced]
    done = subprocess.run(
        [*isolated, "search", study, "--out", run], capture_output=True, text=True, timeout=600
    )
    assert done.returncode == 0 and not done.stderr, done.stderr
    addresses = addresses_in(trace.read_text())
    assert addresses and addresses <= {"127.0.0.1", "::1", "::ffff:127.0.0.1"}

    assert (
        done.stdout.splitlines()[-1] == str(run / "report.html")
        and (run / "report.html").stat().st_size > 1e6
    )
    assert "\x1b" not in done.stdout and "/10 trials" in done.stdout
    trials, predictions = pd.read_csv(run / "trials.csv"), pd.read_csv(run / "predictions.csv")
    named = (
        "trial config task transfer split fold seed variant alpha beta state epochs objective selected best"
    )
    assert set(f"{named} source_auc target_auc target_acc target_sen target_spe seconds".split()) <= set(
        trials
    )
    assert set(predictions["trial"]) == set(trials.query("state == 'complete'")["trial"])
    assert len(trials) == 10 and set(trials["state"]) == {"complete", "pruned"}
    status = runs.cli("status", run).stdout
    assert "search: finished" in status and "10/10 trials" in status and "source_auc" in status


def kill_and_resume(tiny, tmp_path, undisturbed, signals, rng):
    study, run = runs.study_file(tmp_path, tiny, **GRID), tmp_path / "run"
    for number in signals:
        before, process = (
            epochs_on_disk(run),
            start("ablate", study, "--out", run, mark=tmp_path, start_new_session=True),
        )
        assert wait_for(lambda before=before: epochs_on_disk(run) > before, process), process.stdout.read()
        time.sleep(rng.uniform(0, 0.1))
        wait_for(lambda: any(run.glob("stages/*/.partial-*weights*")), process, pause=0)
        # Ctrl-C reaches the whole process group, and the others only the driver.
        (os.killpg if number == signal.SIGINT else os.kill)(process.pid, number)
        output, _ = process.communicate(timeout=120)
        assert process.returncode == (-9 if number == signal.SIGKILL else 128 + number), output
        assert number == signal.SIGKILL or (
            "The same command resumes" in output and "Traceback" not in output
        )
        assert not survivors(tmp_path)
    assert runs.cli("ablate", study, "--out", run).returncode == 0
    assert_equal_runs(run, undisturbed)


def test_a_grid_resumes_bit_for_bit_after_each_signal(tiny, tmp_path, undisturbed):
    kill_and_resume(
        tiny, tmp_path, undisturbed, [signal.SIGKILL, signal.SIGINT, signal.SIGTERM], np.random.default_rng(0)
    )


@pytest.mark.slow
def test_twenty_kills_lose_nothing(tiny, tmp_path):
    """A search with nothing pruned is a grid too, and it has a journal to tear."""
    space = {"trials": 64, "sampler": "grid", "pruner": "none", "alpha": [0, 0.1, 0.5], "beta": [0, 0.1, 1]}
    changes = GRID | {"search": space, "train": {"epochs": 12, "pretrain_epochs": 4}}
    study, run, rng = runs.study_file(tmp_path, tiny, **changes), tmp_path / "run", np.random.default_rng(1)
    for kill in range(20):
        before, process = epochs_on_disk(run), start("search", study, "--out", run, mark=tmp_path)
        if kill % 5 == 4:  # anywhere in start-up
            time.sleep(rng.uniform(0.5, 6))
        else:
            assert wait_for(lambda before=before: epochs_on_disk(run) > before, process), (
                process.stdout.read()
            )
            time.sleep(rng.uniform(0, 0.4))
        journal = run / "optuna.journal"
        if kill % 5 == 1:
            wait_for(lambda: any(run.glob("stages/*/.partial-*weights*")), process, pause=0)
        elif kill % 5 == 2:
            size = journal.stat().st_size
            wait_for(lambda journal=journal, size=size: journal.stat().st_size > size, process, pause=0)
        process.kill()
        assert process.wait() == -9
        if kill % 5 == 2:  # an append is too brief to hit for certain
            with journal.open("ab") as file:
                file.write(b'{"op_code":5,"worker_id":"')
    assert runs.cli("search", study, "--out", run).returncode == 0
    assert not survivors(tmp_path)
    assert_equal_runs(run, runs.serially(ablation(runs.study(tiny, **changes)), tmp_path / "calm"))


@pytest.mark.skipif(not can_isolate(), reason="needs the right to mount a small file system")
def test_a_full_disk_stops_the_run_and_a_time_limit_ends_it_with_a_report(tiny, tmp_path, undisturbed):
    study, disk = runs.study_file(tmp_path, tiny, **GRID, store=str(tmp_path / "store")), tmp_path / "disk"
    disk.mkdir()
    script = 'd=$1; shift; mount -t tmpfs -o size=3m none "$d" && "$@"; s=$?; cp -r "$d/run" "$d/.."; exit $s'
    command = [
        "unshare",
        "-m",
        "sh",
        "-c",
        script,
        "sh",
        disk,
        *runs.CLI,
        "ablate",
        study,
        "--out",
        disk / "run",
    ]
    full = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert (
        full.returncode == 1 and "No space left on device" in full.stderr and "Traceback" not in full.stderr
    )
    assert epochs_on_disk(tmp_path / "run") and "failed" not in set(Results(tmp_path / "run").trials["state"])
    assert "ablate: stopped" in runs.cli("status", tmp_path / "run").stdout

    late = runs.cli("ablate", study, "--out", tmp_path / "run", "--time-limit", "1s")
    assert late.returncode == 0 and "time limit" in late.stdout and (tmp_path / "run/report.html").exists()
    runs.serially(ablation(runs.study(tiny, **GRID)), tmp_path / "run")
    assert_equal_runs(tmp_path / "run", undisturbed)


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_an_installed_copy_runs_beside_a_users_own_search_py(tiny, tmp_path, source):
    python = installed(tmp_path, source)
    (work := tmp_path / "work").mkdir()
    for name in ("search", "cli", "ablations", "torch"):
        (work / f"{name}.py").write_text("raise SystemExit('the user\\'s own file was imported')")
    runs.study_file(work, tiny, variants=["AD2A"], search={"trials": 2})
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "numba")}
    done = subprocess.run(
        [python.with_name("ad2a"), "search", "study.toml", "--out", "run"],
        cwd=work,
        capture_output=True,
        text=True,
        env=environment,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert Path(done.stdout.splitlines()[-1]).exists()
    where = subprocess.check_output([python, "-I", "-c", "import ad2a; print(ad2a.__file__)"], text=True)
    assert where.startswith(str(tmp_path))


def test_roi_baselines_on_three_real_sites(shared, tmp_path):
    data, sites = shared / "data/thickness", ("Guys", "HH", "IOP")
    changes = {
        "tasks": ["older vs younger"],
        "transfers": [f"{a} -> {b}" for a in sites for b in sites if a != b],
    }
    changes |= {
        "variants": ["LR", "TCA", "SA", "GFK", "CORAL", "ComBat", "Covariates"],
        "features": str(data / "features.csv"),
    }
    done = runs.cli(
        "ablate", runs.study_file(tmp_path, data / "manifest.csv", **changes), "--out", tmp_path / "run"
    )
    assert done.returncode == 0, done.stderr
    assert "columns of features.csv: " in done.stdout
    trials = pd.read_csv(tmp_path / "run/trials.csv")
    assert len(trials) == 42 and trials.query("variant == 'LR'")["target_auc"].min() >= 0.8


@pytest.mark.slow
def test_a_search_learns_age_from_real_brains(shared, tmp_path):
    keys = {
        "manifest": str(shared / "data/brains/manifest.csv"),
        "tasks": ["older vs younger"],
        "transfers": ["IXI -> OASIS", "pooled"],
        "variants": ["ADN-T", "AD2A"],
        "seeds": [0, 1],
        "model": {"channels": [8, 16, 32, 64]},
        "train": {"epochs": 16, "pretrain_epochs": 13},
        "search": {"trials": 3},
    }
    (tmp_path / "study.toml").write_text(tomlkit.dumps(keys))
    done = runs.cli("search", tmp_path / "study.toml", "--out", tmp_path / "run")
    assert done.returncode == 0, done.stderr
    complete = pd.read_csv(tmp_path / "run/trials.csv").query("state == 'complete'")
    assert (complete.groupby("transfer")["source_auc"].mean() >= 0.75).tolist() == [True, True]
