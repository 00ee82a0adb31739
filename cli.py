"""The command line. Each command parses, calls one function and prints.

Imports are inside the commands, so that `--help` is quick.
"""

import contextlib
import gc
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option
from typer.core import TyperGroup

from ad2a import imports

if TYPE_CHECKING:
    from rich.console import Console

    from ad2a.study import Study
    from search.start import Experiment

# By its path, since `python -m cli` would put the working folder, and a user's search.py, first.
PROGRAM = (sys.executable, str(Path(__file__).absolute()))


class Commands(TyperGroup):
    def invoke(self, ctx: Any) -> Any:
        """A user's mistake, or a fault of the disk, is one message and no traceback."""
        from ad2a.errors import InputError
        from ad2a.files import STORAGE_ERRORS

        try:
            return super().invoke(ctx)
        except InputError as error:
            message, status = str(error), 2
        except OSError as error:
            if not (error.filename or error.errno in STORAGE_ERRORS):
                raise
            message, status = f"{error.filename or 'A write failed'}: {error.strerror}.", 2
            if error.errno in STORAGE_ERRORS:
                message, status = f"{message} Finished work is kept: mend this and run the command again.", 1
        except KeyboardInterrupt:
            message, status = "Interrupted.", 130
        print(message, file=sys.stderr)
        raise typer.Exit(status)


app = typer.Typer(
    cls=Commands,
    help="Hyperparameter search and ablations for domain adaptation on multi-site brain MRI.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)

RunFolder = Annotated[Path, Argument(metavar="RUN", help="A run folder.")]
StudyFile = Annotated[
    Path | None, Argument(metavar="STUDY", help="The study file. Without it, a synthetic demo.")
]
Out = Annotated[Path, Option(metavar="RUN", help="The run folder. An existing run is resumed or extended.")]
Preset = Annotated[
    str | None, Option(metavar="NAME", help="A paper's settings: table2, fig2, surface, leakage, …")
]
Set = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any study key: train.epochs=20.")
]
DryRun = Annotated[bool, Option("--dry-run", help="Show the plan, its trials, disk and time, and stop.")]
Address = Annotated[str | None, Option(metavar="HOST:PORT", help="Join this Ray cluster, and start none.")]
Gpus = Annotated[float | None, Option(help="A fraction of a GPU, or 0. By default, from measured memory.")]
Cpus = Annotated[int | None, Option(help="By default 1, or more where memory limits the number of trials.")]
TimeLimit = Annotated[
    str | None, Option(metavar="TIME", help="End with a report after this long: 90m, 2h30m.")
]
Source = Annotated[Path, Argument(metavar="RUN", help="A run folder, or an exported model.")]
Trial = Annotated[
    list[str] | None, Option(help="One trial of trials.csv, as the run scored it. Repeat it for an ensemble.")
]
Members = Annotated[
    str | None,
    Option(
        metavar="seeds|first|all",
        help="The selected configuration's seeds (the default), its first, or all of the variant's trials.",
    ),
]
Calibration = Annotated[str | None, Option(metavar="platt|none", help="By default, platt for an ensemble.")]
Threshold = Annotated[
    str | None,
    Option(
        metavar="RULE", help="A number, balanced (the default), youden, sensitivity=0.9, specificity=0.9."
    ),
]
TrustCode = Annotated[bool, Option("--trust-code", help="Run the Python code that the model carries.")]
Task = Annotated[str | None, Option(help="Which task's model.")]
Transfer = Annotated[str | None, Option(help="Which transfer's model. By default, the first.")]
Variant = Annotated[str | None, Option(help="Which variant's model. By default, the selector's choice.")]


def _console() -> "Console":
    from rich.console import Console

    return Console(highlight=False, markup=False, emoji=False)


def _study(path: Path | None, out: Path, preset: str | None, overrides: list[str] | None) -> "Study":
    from ablations import presets
    from ad2a.study_file import load_study

    if path is None:
        from ad2a.demo import demo_study

        print("No study was given, so this is the demo. Its brains are synthetic.", flush=True)
        path = demo_study(out)
    return load_study(path, overrides or (), presets.preset(preset) if preset else None)


def _run(
    plan: Callable[["Study"], "Experiment"],
    load: Callable[[], "Study"],
    out: Path,
    dry: bool,
    address: str | None,
    *rest: Any,
) -> None:
    from search.running import dispatch

    # Ray starts while the driver imports its libraries and checks the data.
    with contextlib.nullcontext() if dry else dispatch.dispatcher(address) as dispatcher:
        imports.load("search.driver")
        from search import driver, dry_run

        study = load()
        if dry:
            _console().print(dry_run.dry_run(plan(study), out, on_cpus=rest[0] == 0))
            return
        finished = driver.run(
            plan(study), out, driver.Resources(address, *rest), _console(), executor=dispatcher
        )
    print(finished.report)
    gc.freeze()  # or Python spends its exit in looking for garbage
    raise typer.Exit(finished.exit_code)


@app.command()
def search(
    study: StudyFile = None,
    out: Out = Path("runs/search"),
    preset: Preset = None,
    overrides: Set = None,
    dry_run: DryRun = False,
    address: Address = None,
    gpus_per_trial: Gpus = None,
    cpus_per_trial: Cpus = None,
    time_limit: TimeLimit = None,
) -> None:
    """Sample, train, prune, select, and write the report."""

    def plan(study: "Study") -> "Experiment":
        from search import driver

        return driver.search(study)

    _run(
        plan,
        lambda: _study(study, out, preset, overrides),
        out,
        dry_run,
        address,
        gpus_per_trial,
        cpus_per_trial,
        time_limit,
    )


@app.command()
def ablate(
    study: StudyFile = None,
    out: Out = Path("runs/ablate"),
    source: Annotated[
        Path | None,
        Option("--from", metavar="RUN", help="Take this search's selected values, and reuse its work."),
    ] = None,
    preset: Preset = None,
    overrides: Set = None,
    dry_run: DryRun = False,
    address: Address = None,
    gpus_per_trial: Gpus = None,
    cpus_per_trial: Cpus = None,
    time_limit: TimeLimit = None,
) -> None:
    """Train every listed combination, unpruned, and compare them."""

    def plan(study: "Study") -> "Experiment":
        from ablations.grid import ablation

        return ablation(study, source)

    _run(
        plan,
        lambda: _study(study, out, preset, overrides),
        out,
        dry_run,
        address,
        gpus_per_trial,
        cpus_per_trial,
        time_limit,
    )


@app.command()
def report(
    run: RunFolder,
    watch: Annotated[bool, Option("--watch", help="Keep it fresh until the run ends.")] = False,
    calibration: Calibration = None,
    threshold: Threshold = None,
    out: Annotated[Path | None, Option(metavar="DIR", help="Write here, and nothing in the run.")] = None,
) -> None:
    """Rebuild report.html and the tables of a run."""
    from ad2a.report import publish
    from ad2a.report.ensembles import Deciding

    deciding = Deciding(calibration, threshold)
    for results in (
        publish.watch(run, deciding=deciding, out=out)
        if watch
        else [publish.publish(run, _console(), deciding, out)]
    ):
        print(((out or run) / results.folder.report.name).resolve(), flush=True)


@app.command()
def compare(
    runs: Annotated[list[Path], Argument(metavar="RUN RUN...", help="The others are set against the first.")],
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the tables and report.html.")],
) -> None:
    """Show what differs between runs on the same test people, and their paired differences."""
    from ad2a.report.compare import compare

    compare(runs, out, _console())
    print((out / "report.html").resolve())


@app.command()
def plan(
    run: Annotated[Path, Argument(metavar="RUN", help="A pilot run, with two or more seeds.")],
    difference: Annotated[
        float | None, Option(help="In AUC or MAE. By default, the least gain worth having.")
    ] = None,
    power: Annotated[float, Option(help="The chance of finding it, if it is there.")] = 0.8,
) -> None:
    """Estimate the seeds, test people and hours that a difference needs."""
    from ad2a.report.plan import plan

    _console().print(plan(run, difference, power))


def _only(what: str) -> Any:
    return Option(metavar="NAME", help=f"Only this {what}. It can be repeated.")


@app.command()
def figures(
    run: RunFolder,
    out: Annotated[Path, Option(metavar="DIR", help="The folder for the files.")],
    format: Annotated[str, Option(metavar="svg|pdf|png")] = "pdf",
    width: Annotated[float | None, Option(metavar="MM", help="By default 89, a journal's column.")] = None,
    section: Annotated[list[str] | None, _only("section: surface, variants, …")] = None,
    task: Annotated[list[str] | None, _only("task")] = None,
    transfer: Annotated[list[str] | None, _only("transfer")] = None,
    split: Annotated[list[str] | None, _only("split scheme")] = None,
    variant: Annotated[list[str] | None, _only("variant")] = None,
    metric: Annotated[list[str] | None, _only("metric, in place of AUC or MAE")] = None,
    pick: Annotated[
        list[str] | None,
        Option(metavar="KEY=VALUE", help="Another picker, as in the page's address: fold=1."),
    ] = None,
    browser: Annotated[str | None, Option(metavar="PROGRAM", help="Chrome or Chromium.")] = None,
) -> None:
    """Write the report's figures as files, at a journal's column width."""
    from ad2a.report import figures

    named = {"task": task, "transfer": transfer, "split": split, "variant": variant, "metric": metric}
    picks = figures.picks_of(pick or [], named)
    for path in figures.figures(
        run, out, format, width=width, sections=section or (), picks=picks, browser=browser
    ):
        print(path)


@app.command()
def status(run: RunFolder) -> None:
    """Show a run's progress, best so far, failures and time left."""
    from ad2a.runs import status

    _console().print(status.status(run))


@app.command()
def split(
    study: Annotated[Path, Argument(help="The study file.")],
    out: Annotated[Path, Option(metavar="RUN", help="The folder for splits.csv.")],
    preset: Preset = None,
    overrides: Set = None,
) -> None:
    """Write splits.csv, and show the cohort and the leakage audit."""
    from ad2a.runs import preview

    shown = preview.split(_study(study, out, preset, overrides), out)
    _console().print(shown)
    print(shown.path)


@app.command()
def predict(
    run: Source,
    manifest: Annotated[Path, Argument(help="The scans to score: path and subject.")],
    out: Annotated[Path, Option(metavar="FILE", help="The CSV file to write.")],
    attention: Annotated[Path | None, Option(metavar="DIR", help="Also write attention maps here.")] = None,
    saliency: Annotated[
        Path | None, Option(metavar="DIR", help="Also write maps of the evidence for each prediction here.")
    ] = None,
    trial: Trial = None,
    task: Task = None,
    transfer: Transfer = None,
    variant: Variant = None,
    members: Members = None,
    calibration: Calibration = None,
    threshold: Threshold = None,
    trust_code: TrustCode = False,
) -> None:
    """Score new scans with a selected model."""
    from ad2a.inference.model import Choice, load_model

    model = load_model(run, Choice(trial, task, transfer, variant, members, calibration, threshold))
    model.require_trust(trust_code)  # before the wait for torch
    from ad2a.inference import predict

    table = predict.predict(model, manifest, out, attention, trust_code, saliency)
    print(f"Scored {len(table)} scans with {model.card}.\n{out}")


@app.command()
def export(
    run: RunFolder,
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the model.")],
    trial: Trial = None,
    task: Task = None,
    transfer: Transfer = None,
    variant: Variant = None,
    members: Members = None,
    calibration: Calibration = None,
    threshold: Threshold = None,
) -> None:
    """Write a selected model as a small folder that predict takes."""
    from ad2a.inference.model import Choice, load_model

    model = load_model(run, Choice(trial, task, transfer, variant, members, calibration, threshold))
    folder = model.export(out)
    print(f"Exported {model.card}.\n{model.card.summary()}\n{folder}")


@app.command()
def adapt(
    model: Annotated[Path, Argument(help="An exported model, or a run folder.")],
    manifest: Annotated[Path, Argument(help="One site's scans: path and subject. No label is used.")],
    out: Annotated[Path, Option(metavar="DIR", help="A new folder for the adapted model.")],
    share: Annotated[
        list[float] | None,
        Option(help="The site's share of the first class, if known: 0.15. Repeat it for further classes."),
    ] = None,
    mean: Annotated[
        float | None, Option(help="For a regression, the site's mean value, if known: 71.5.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Fit a model to a new site, from scans without labels."""
    from ad2a.inference.model import load_model

    loaded = load_model(model)
    loaded.require_trust(trust_code)  # before the wait for torch
    from ad2a.inference import adapt

    card = adapt.adapt(loaded, manifest, out, share or None, trust_code, mean).card
    print(f"Adapted {card}.\n{card.summary()}\n{out}")


@app.command()
def init(
    manifest: Annotated[Path, Argument(help="The manifest.")] = Path("manifest.csv"),
    out: Annotated[Path, Option(metavar="FILE", help="The study file to write.")] = Path("study.toml"),
) -> None:
    """Write a commented study file for a manifest."""
    from ad2a.study_template import write_study

    print(write_study(manifest, out))


@app.command("import")
def import_(
    kind: Annotated[str, Argument(help="adni, aibl, oasis, bids or caps.")],
    folder: Annotated[Path, Argument(help="The unpacked download.")],
    out: Annotated[Path, Option(metavar="MANIFEST", help="The CSV file to write.")],
    table: Annotated[
        list[Path] | None,
        Option(metavar="FILE", help="ADNIMERGE, DXSUM, labels…; repeat it. By default, those in FOLDER."),
    ] = None,
    visits: Annotated[str, Option(metavar="all|baseline")] = "all",
    horizon: Annotated[float, Option(metavar="MONTHS", help="The follow-up for pMCI and sMCI.")] = 36,
    phases: Annotated[str, Option(metavar="first|all", help="Which of a person's ADNI phases.")] = "first",
    field_strength: Annotated[
        str, Option(metavar="1.5|3|any", help="By default 1.5 T in ADNI-1, 3 T in later phases, else any.")
    ] = "default",
    keep_unlabelled: Annotated[bool, Option("--keep-unlabelled", help="Keep undiagnosed scans.")] = False,
    domain: Annotated[str, Option(metavar="NAME", help="Put all scans in this one domain.")] = "",
    prefix: Annotated[str, Option(help="Put before subjects' names, if two datasets use the same.")] = "",
    image: Annotated[str, Option(metavar="KIND", help="For caps: t1-linear, t1-spm, grey-matter, …")] = "",
) -> None:
    """Build a manifest from a download, and list every scan that is left out."""
    from ad2a.data.importers import Options, import_download

    options = Options(
        tuple(table or ()), visits, horizon, phases, field_strength, keep_unlabelled, domain, prefix, image
    )
    print(import_download(kind, folder, out, options))


@app.command()
def preprocess(
    manifests: Annotated[list[Path], Argument(metavar="MANIFEST...", help="Raw T1 scans.")],
    out: Annotated[Path, Option(metavar="DIR", help="The output folder. Finished scans in it are kept.")],
    resolution: Annotated[float, Option(metavar="MM", help="Voxel size of the output.")] = 2.0,
    shard: Annotated[str, Option(metavar="I/N", help="Do only this share, in a job array.")] = "1/1",
    workers: Annotated[int | None, Option(help="By default, as many as cores and memory allow.")] = None,
    min_score: Annotated[float | None, Option(help="The QC score that a scan needs.")] = None,
) -> None:
    """Bring raw T1 scans to template space, with grey-matter maps and a QC page."""
    from ad2a.data.preprocess import preprocess

    print(
        preprocess(manifests, out, resolution=resolution, shard=shard, workers=workers, min_score=min_score)
    )


@app.command()
def synth(
    folder: Annotated[Path, Argument(metavar="DIR", help="A new folder.")],
    subjects: Annotated[int, Option(help="People in each domain.")] = 60,
    domains: Annotated[int, Option(help="Sites, each with a scanner of its own.")] = 3,
    resolution: Annotated[float, Option(help="Voxel size in millimetres.")] = 4.0,
    visits: Annotated[int, Option(help="The most visits that a person has.")] = 3,
    classes: Annotated[str, Option(help="From CN, sMCI, MCI, pMCI and AD.")] = "CN,MCI,AD",
    effect: Annotated[float, Option(help="Strength of the disease. At 0, labels mean nothing.")] = 1.0,
    shift: Annotated[float, Option(help="How far the scanners differ.")] = 1.0,
    seed: int = 0,
) -> None:
    """Write a synthetic multi-site, longitudinal cohort and its manifest."""
    from ad2a.data.synth import synthesise

    manifest = synthesise(
        folder,
        subjects=subjects,
        domains=domains,
        resolution=resolution,
        visits=visits,
        classes=[name.strip() for name in classes.split(",")],
        effect=effect,
        shift=shift,
        seed=seed,
    )
    print(f"These brains are synthetic.\n{manifest}")


Wrapped = Annotated[list[str], Argument(metavar="-- COMMAND…", help="A search or ablate command.")]


def _wrapped(words: list[str]) -> tuple[list[str], Path]:
    """A command without the program's name, and its run folder. A mistake shows now, not after the queue."""
    from ad2a.errors import InputError
    from search.running.slurm import subcommand

    name, *arguments = words = subcommand(words)
    group: Any = typer.main.get_command(app)
    options = group.commands[name].make_context(f"ad2a {name}", arguments).params
    if options["address"]:
        raise InputError("The job starts its own cluster. Leave --address out of the command.")
    return words, Path(options["out"])


@app.command()
def slurm(
    command: Wrapped,
    nodes: Annotated[int, Option(help="How many machines.")] = 1,
    gpus_per_node: Annotated[int, Option(help="0 trains on CPUs.")] = 1,
    cpus_per_node: Annotated[int | None, Option(help="By default, 4 for each GPU.")] = None,
    mem: Annotated[str | None, Option(help="Memory of each node: 64G. By default, the site's.")] = None,
    time: Annotated[str, Option(help="SLURM's time limit, at which the job is requeued.")] = "24:00:00",
    partition: str | None = None,
    account: str | None = None,
    job_name: str = "ad2a",
    setup: Annotated[
        list[str] | None, Option(metavar="LINE", help="A shell line to run first: module load …. Repeat it.")
    ] = None,
    requeues: Annotated[int, Option(help="How often the job may be requeued at its time limit.")] = 20,
    out: Annotated[Path | None, Option(metavar="FILE", help="The script. By default, it is printed.")] = None,
) -> None:
    """Write the SLURM batch script for a search or ablate command."""
    from search.running.slurm import BatchScript

    batch = BatchScript(
        nodes, gpus_per_node, cpus_per_node, mem, time, partition, account, job_name, setup or (), requeues
    )
    script = batch.script(PROGRAM, _wrapped(command)[0])
    if out:
        print(batch.save(script, out))
    else:
        sys.stdout.buffer.write(script)


@app.command(hidden=True)
def slurm_job(command: Wrapped, gpus: int = 0, grace: int = 300, requeues: int = 0) -> None:
    """What the batch script runs, on the job's first node."""
    from search.running.slurm_job import SlurmJob

    raise typer.Exit(SlurmJob(PROGRAM, *_wrapped(command), gpus, grace, requeues).run())


@app.command()
def node(
    token: Annotated[Path, Option(metavar="FILE", help="The cluster's secret. A head writes it if missing.")],
    join: Annotated[
        str | None, Option(metavar="HOST:PORT", help="The head to work for. Without it, be the head.")
    ] = None,
    host: Annotated[
        str | None, Option(metavar="ADDRESS", help="Where the other nodes reach this one.")
    ] = None,
    port: Annotated[int, Option(min=0, max=65535, help="The head's port. By default, a free one.")] = 0,
    cpus: Annotated[int | None, Option(min=0, help="By default, all that this process may use.")] = None,
    gpus: Annotated[int | None, Option(min=0, help="By default, all that are visible.")] = None,
    tethered: Annotated[bool, Option("--tethered", hidden=True, help="Stop when stdin closes.")] = False,
) -> None:
    """Make this machine a node of a private cluster, until Ctrl-C."""
    from search.running import launch

    raise typer.Exit(launch.serve(launch.NodeOptions(token, join, host, port, cpus, gpus), tethered))


def main() -> None:
    app()


if __name__ == "__main__":
    main()
