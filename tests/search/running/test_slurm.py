"""The batch script: as text, with stand-ins for srun and scontrol, and under a real SLURM."""

import json
import os
import shlex
import signal
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

import cli
from search.running import slurm
from tests.helpers import clusters
from tests.helpers.clusters import AD2A, environment, marked, until

AWKWARD = "my 'run' \"$HOME\" `id` $(touch x);\n#SBATCH --nodes=9\r\n%j é\\"
COMMAND = ["--", "search", "study.toml", "--out", "run"]


def write(*arguments):
    return CliRunner().invoke(cli.app, ["slurm", *map(str, arguments)])


def directives(script):
    return [line.removeprefix("#SBATCH ") for line in script.split("\n") if line.startswith("#SBATCH")]


def test_options_become_directives():
    options = "--nodes 3 --gpus-per-node 4 --partition a,b --account lab --time 1-12 --mem 64G --job-name x"
    script = write(*options.split(), "--setup", "module load cuda", "--setup", "export A=1", *COMMAND).stdout
    expected = "--nodes=3 --gres=gpu:4 --cpus-per-task=16 --partition=a,b --account=lab --time=1-12 --mem=64G"
    assert {*expected.split(), "--job-name=x", "--requeue", "--no-kill"} <= set(directives(script))
    assert "--signal=B:USR1@300" in directives(script)
    assert "\nmodule load cuda\nexport A=1\nexec " in script
    assert "gres" not in write("--gpus-per-node", 0, *COMMAND).stdout


@pytest.mark.parametrize(
    "program", ["ad2a", "/env/bin/ad2a", "python cli.py", "/env/bin/python3.12 a/cli.py"]
)
def test_the_command_may_name_the_program(program):
    assert write("--", *program.split(), *COMMAND[1:]).stdout == write(*COMMAND).stdout != ""


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--nodes", 0, *COMMAND], "--nodes is at least 1"),
        (["--gpus-per-node", -1, *COMMAND], "--gpus-per-node is at least 0"),
        (["--gpus-per-node", 4, "--cpus-per-node", 2, *COMMAND], "needs a CPU"),
        *(
            ([option, value, *COMMAND], f"{option} is")
            for option in ("--partition", "--account", "--job-name", "--mem", "--time")
            for value in ("10\n#SBATCH --nodes=9", "10 --nodes=9", "10\n", "")
        ),
        (["--time", "2h", *COMMAND], "SLURM's form"),
        (["--time", "0:30", *COMMAND], "a minute or more"),
        (["--setup", "true\n#SBATCH --nodes=9", *COMMAND], "one shell line"),
        (["--setup", "#SBATCH --nodes=9", *COMMAND], "sbatch itself"),
        (["--", "report", "run"], "search or ablate"),
        (["--", "python", "train.py"], "search or ablate"),
        ([*COMMAND, "--address=head:1"], "Leave --address out"),
        ([*COMMAND, "--gpus-per-trail", "1"], "No such option"),
        ([], "Missing argument"),
    ],
)
def test_bad_input_is_refused(arguments, message):
    result = write(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


@pytest.mark.parametrize(
    ("time", "minutes"),
    [("90", 90), ("90:00", 90), ("1:30:00", 90), ("1-2", 1560), ("1-2:03", 1563), ("2-00:00:00", 2880)],
)
def test_slurm_s_forms_of_time(time, minutes):
    assert slurm.seconds(time) == 60 * minutes


def test_only_an_earlier_script_is_overwritten(tmp_path):
    script, study = tmp_path / "job.sh", tmp_path / "study.toml"
    study.write_text("mine")
    assert [write("--out", out, *COMMAND).exit_code for out in (script, script, study, tmp_path)] == [
        0,
        0,
        2,
        2,
    ]
    assert script.read_text() == write(*COMMAND).stdout and study.read_text() == "mine"


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.just(AWKWARD) | st.text("a '\"\\$`\n\r#!*~;&(){}é"), min_size=1, max_size=4))
def test_words_stay_text(words):
    script = slurm.BatchScript().script(["printf", r"%s\0"], words)
    printed = subprocess.run(["bash", "-c", script], capture_output=True, check=True).stdout.decode()
    assert printed.split("\0")[-len(words) - 2 : -1] == ["--", *words]
    assert directives(script.decode()) == directives(slurm.BatchScript().script([], []).decode())
    assert b"\r" not in script


STAND_IN = f"""\
#!{sys.executable}
import json, os, sys
name, *arguments = os.path.basename(sys.argv[0]), *sys.argv[1:]
with open(os.environ["CALLS"], "a") as file:
    print(json.dumps([name, *arguments]), file=file)
if name == "srun":
    if "--nodelist=broken" in arguments:
        sys.exit("srun: error: Task launch failed on node broken")
    command = arguments[next(i for i, word in enumerate(arguments) if not word.startswith("--")):]
    os.execv(command[0], command)
elif arguments[:2] == ["show", "hostnames"]:
    print(arguments[2].replace(",", "\\n"))
elif arguments[:2] == ["show", "node"]:
    print("NodeName=n NodeAddr=127.0.0.1 NodeHostName=n")
"""


class StandIn:
    """Runs a batch script as slurmd would, from a folder with an awkward name."""

    def __init__(self, root):
        self.root, self.folder = root, root / AWKWARD
        self.run = self.folder / "a run's $folder"
        for folder in (self.folder, root / "bin"):
            folder.mkdir()
        for name in ("srun", "scontrol"):
            (root / "bin" / name).write_text(STAND_IN)
            (root / "bin" / name).chmod(0o755)
        (self.folder / "search.py").write_text("raise SystemExit('this is a user’s own search.py')")

    def start(self, names, *command, **env):
        options = ["--nodes", str(len(names)), "--gpus-per-node", "0", "--out", self.root / "job.sh"]
        subprocess.run([*AD2A, "slurm", *options, "--", *command], cwd=self.folder, check=True)
        variables = environment(
            PATH=f"{self.root / 'bin'}:{os.environ['PATH']}",
            CALLS=self.root / "calls",
            AD2A_TEST=self.root,
            SLURM_JOB_ID=7,
            SLURM_JOB_NODELIST=",".join(names),
            SLURMD_NODENAME=names[0],
            SLURM_CPUS_PER_TASK=1,
            **env,
        )
        return subprocess.Popen(
            [self.root / "job.sh"], env=variables, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )

    def calls(self, *start):
        calls = map(json.loads, (self.root / "calls").read_text().splitlines())
        return [call for call in calls if call[: len(start)] == list(start)]


@pytest.fixture
def job(tmp_path):
    yield StandIn(tmp_path)
    for process in marked(tmp_path):
        process.kill()


def test_a_job_of_several_nodes_stops_and_requeues_at_the_time_limit(job):
    clusters.tiny_study(job.folder, clusters.BASELINES.replace("[0.1, 1]", str(list(range(1, 100)))))
    batch = job.start(["a", "b", "broken"], "ablate", "study.toml", "--out", job.run.name)
    token = until(lambda: next(job.run.glob(".token-*"), None), "the token")
    secret = until(token.read_text, "the token's content")
    assert token.stat().st_mode & 0o777 == 0o600

    until((job.run / "progress.json").exists, "the run start")
    processes = marked(job.root)
    lines = subprocess.run(["ps", "-eww", "-o", "args"], capture_output=True, text=True).stdout
    assert "slurm-job" in lines and secret not in lines
    raylets = [process.cmdline() for process in processes if process.name() == "raylet"]
    scratch = {word.split("=")[1] for words in raylets for word in words if word.startswith("--temp_dir=")}
    assert len(scratch) == 2
    batch.send_signal(signal.SIGUSR1)

    output = batch.communicate(timeout=200)[0]
    assert batch.returncode == 143 and "SIGTERM received" not in output, output
    assert "broken did not start" in output and "2 of 3 nodes joined" in output and "2 slots on 2" in output
    assert json.loads((job.run / "progress.json").read_text())["state"] == "interrupted"
    assert job.calls("scontrol", "requeue") == [["scontrol", "requeue", "7"]]
    assert not token.exists() and not any(map(os.path.exists, scratch))
    until(lambda: not marked(job.root), "the job's processes end", 20)


@pytest.mark.slow
def test_a_job_that_loses_its_head_ends_with_a_report(job):
    clusters.tiny_study(job.folder, clusters.MANY_BASELINES)
    batch = job.start(["a", "b"], "ablate", "study.toml", "--out", job.run.name, **dict([clusters.IMPATIENT]))
    until(lambda: len(list(job.run.glob("trials/*.scores.*"))) > 2, "some scores")
    next(process for process in marked(job.root) if process.name() == "gcs_server").kill()
    output = batch.communicate(timeout=200)[0]
    assert batch.returncode == 1 and "Ray's head" in output and "Traceback" not in output, output
    assert (job.run / "report.html").exists() and "failed" not in clusters.states(job.run)
    assert json.loads((job.run / "progress.json").read_text())["state"] == "stopped"
    until(lambda: not marked(job.root), "the job's processes end", 20)


def test_a_job_whose_workers_all_fail_ends_and_names_them(job):
    batch = job.start(["a", "broken"], "search", "study.toml", "--out", job.run.name)
    assert "No other node started (broken)" in batch.communicate(timeout=100)[0]
    assert batch.returncode == 2 and not any(job.run.iterdir())
    until(lambda: not marked(job.root), "the job's processes end", 20)


def test_one_node_starts_no_cluster_and_returns_the_command_s_status(job):
    batch = job.start(["a"], "search", "missing.toml")
    assert "missing.toml" in batch.communicate(timeout=100)[0]
    assert batch.returncode == 2
    assert not job.calls("srun") and not job.calls("scontrol", "requeue")


@pytest.mark.parametrize(("number", "restarts"), [(signal.SIGTERM, 0), (signal.SIGUSR1, 20)])
def test_no_requeue_after_a_cancellation_or_too_many(job, number, restarts):
    clusters.tiny_study(job.folder, clusters.BASELINES)
    batch = job.start(["a"], "ablate", "study.toml", SLURM_RESTART_COUNT=restarts)
    until(
        lambda: any("slurm-job" not in (c := p.cmdline()) and "ablate" in c for p in marked(job.root)), "it"
    )
    batch.send_signal(number)
    output = batch.communicate(timeout=100)[0]
    assert batch.returncode == 143 and not job.calls("scontrol", "requeue")
    assert ("Submit the script again" in output) == bool(restarts)


def test_the_script_outside_slurm_says_how_to_submit_it(tmp_path):
    write("--out", tmp_path / "job.sh", *COMMAND)
    done = subprocess.run([tmp_path / "job.sh"], env=environment(), capture_output=True, text=True)
    assert done.returncode == 2 and "sbatch" in done.stderr


class Submitted:
    """A job of two nodes under a real SLURM."""

    def __init__(self, site):
        self.site, self.folder = site, site.folder / "my 'study' $HOME"
        self.run = self.folder / 'run "1"'
        clusters.tiny_study(self.folder, clusters.NETWORKS)
        options = [
            "--nodes",
            "2",
            "--gpus-per-node",
            "1",
            "--cpus-per-node",
            "1",
            "--mem",
            "8G",
            "--time",
            "20",
        ]
        pretend = shlex.join(f"{name}={value}" for name, value in clusters.PRETEND_GPUS.items())
        options += ["--setup", f"export AD2A_TEST={site.folder} {pretend}", "--out", site.folder / "job.sh"]
        command = ["ad2a", "ablate", "study.toml", "--out", self.run.name]
        subprocess.run([*AD2A, "slurm", *options, "--", *command], cwd=self.folder, check=True)
        self.id = site("sbatch", "--parsable", "job.sh")

    def log(self):
        path = self.site.folder / f"ad2a-{self.id}.out"
        return path.read_text() if path.exists() else ""

    def until(self, condition, what):
        def check():
            over = self.site.job(self.id)["JobState"] in ("FAILED", "COMPLETED", "TIMEOUT", "NODE_FAIL")
            found = condition()
            assert found or not over, self.log()
            return found

        return until(check, what, 400)

    def training(self):
        return list(filter(clusters.in_job, marked(self.site.folder)))

    def left_nothing(self):
        until(lambda: not marked(self.site.folder), "the job's processes end", 60)
        return not self.site.temporary() and not any(self.run.glob(".token*"))


@pytest.fixture
def submitted():
    with clusters.Slurm() as site:
        job = Submitted(site)
        yield job
        print(job.log())
        site("scancel", "--quiet", job.id)
        until(lambda: not site("squeue", "-h"), "an empty queue", 90)


@pytest.mark.slow
def test_real_slurm_requeues_at_the_limit_and_outlives_a_node(submitted):
    job, site = submitted, submitted.site
    workers = job.until(lambda: len(found := job.training()) == 2 and found, "a job on each node")
    assert len([name for name in site.temporary() if "store" in name]) == 2
    until(lambda: any(job.run.glob("stages/*/weights*")), "a finished epoch")
    for worker in workers:
        worker.suspend()  # or so small a study would end before SLURM next looks at its clock
    site("scontrol", "update", f"JobId={job.id}", "TimeLimit=5")
    job.until(lambda: site.job(job.id)["JobState"] == "PENDING", "the requeue")
    assert "Interrupted" in job.log() and "is requeued" in job.log()
    assert "unfinished" in clusters.states(job.run)
    assert job.left_nothing()

    site("scontrol", "update", f"JobId={job.id}", "TimeLimit=20")
    job.until(lambda: len(job.training()) == 2, "a job on each node again")
    site("scontrol", "update", "NodeName=b", "State=DOWN", "Reason=test")
    job.until(lambda: site.job(job.id)["JobState"] == "COMPLETED", "the end")
    assert (site.job(job.id)["Restarts"], site.job(job.id)["ExitCode"]) == ("1", "0:0")
    assert job.log().count("2 of 2 nodes joined 192.0.2.1:") == job.log().count("2 slots on 2") == 2
    assert clusters.states(job.run) == ["complete"] * 12


@pytest.mark.slow
def test_real_slurm_cancellation_leaves_nothing(submitted):
    job, site = submitted, submitted.site
    job.until(lambda: len(job.training()) == 2, "a job on each node")
    site("scancel", job.id)
    job.until(lambda: site.job(job.id)["JobState"] == "CANCELLED", "the end")
    assert job.left_nothing()
    assert "is requeued" not in job.log() and "SIGTERM received" not in job.log()
    assert json.loads((job.run / "progress.json").read_text())["state"] == "interrupted"
    assert (job.run / "report.html").exists()
