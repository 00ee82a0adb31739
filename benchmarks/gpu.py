"""Every check and benchmark of a GPU, in one table. It needs no Ray.

python -m benchmarks.gpu
"""

import tempfile
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
import typer

from ad2a.models.architecture import Architecture
from ad2a.models.fast import gpu_obstacle
from ad2a.models.network import TARGET
from ad2a.models.networks import NETWORKS
from ad2a.training.batches import Volumes
from ad2a.training.device import best_precision, full_precision, prepare
from ad2a.training.footprint import ceiling, trials_per_gpu
from ad2a.training.learner import Learner
from ad2a.training.scoring import outputs, score
from ad2a.training.stage import Method, Recipe
from benchmarks import step
from search.running.probe import MOST_PER_GPU

Row = tuple[str, str, bool | None]  # what, its value, and whether it passes
SMALL = (37, 44, 40)
STORED = 64  # scans: more than a processor's cache holds


def agreement(device: torch.device) -> Iterator[Row]:
    """One step's gradients, and the probabilities after it, against the CPU in float32."""
    x, labels = torch.randn(4, 1, *SMALL, generator=torch.Generator().manual_seed(0)), torch.tensor([0, 1])

    def run(plan: Architecture, on: torch.device, precision: str) -> tuple[torch.Tensor, Any]:
        adaptation = step.adaptation(step.ALPHA if plan.attention else None)
        learner = Learner(Recipe(plan, precision=precision), on, adaptation)
        network = learner.network
        with full_precision(on):
            learner.objective(network, step.batch(x.to(on), labels.to(on)))[0].backward()
        gradient = torch.cat([p.grad.flatten().cpu() for p in network.parameters() if p.grad is not None])
        return gradient.double(), outputs(network, [x.to(on)], TARGET).probabilities

    for model in NETWORKS:
        plan = Architecture(model, SMALL, 2, (8, 16, 32, 64), model == "ADN", dropout=0, coronal=20)
        gradient, probabilities = run(plan, torch.device("cpu"), "float32")
        for precision in dict.fromkeys(["float32", best_precision(device) if model == "ADN" else "float32"]):
            theirs, predicted = run(plan, device, precision)
            cosine, gap = (
                torch.cosine_similarity(gradient, theirs, 0).item(),
                abs(probabilities - predicted).max(),
            )
            passes = cosine > 0.995 and gap < 1e-3 if precision == "float32" else cosine > 0.8 and gap < 0.02
            yield (
                f"{model}, {precision}, against the CPU",
                f"gradient cosine {cosine:.4f}, probabilities ±{gap:.0e}",
                passes,
            )


def repeats(device: torch.device) -> Iterator[Row]:
    """Six steps with dropout, as the product takes them and as plain calls, with no waiting for the GPU."""
    x, labels, ends = torch.randn(6, 4, 1, *SMALL, device=device), torch.tensor([0, 1], device=device), []
    for recorded in (True, False):
        learner, waits = step.learner(SMALL, device, 1), ""
        learner.replay = learner.replay if recorded else None
        torch.manual_seed(0)
        for index, batch in enumerate([step.batch(own, labels) for own in x]):
            torch.cuda.set_sync_debug_mode("warn" if index > 1 else "default")
            with warnings.catch_warnings(record=True, action="always") as caught:
                learner.step(batch)
            waits += "".join(str(each.message) for each in caught or [])
        torch.cuda.set_sync_debug_mode("default")
        yield f"host syncs in a {'recorded' if recorded else 'plain'} step", waits or "none", not waits
        ends.append(torch.cat([tensor.flatten() for tensor in learner.network.state_dict().values()]))
    gap = (ends[0] - ends[1]).abs().max().item()
    yield "recorded against plain steps", f"weights ±{gap:.0e}", None if gpu_obstacle() else gap == 0


def _trial(store: Path, device: torch.device, seconds: float, barrier: Any) -> tuple[float, float, float]:
    """Steps and scored scans a second, on batches from the store, and the most bytes reserved for them."""
    volumes, rng = Volumes(store, device), np.random.default_rng(0)
    learner, labels = step.learner(volumes.array.shape[1:], device, 1), torch.tensor([0, 1], device=device)

    facts = step.batch(torch.empty(4, device=device), labels)

    def train(count: int) -> None:
        learner.network.train()
        batches = volumes.batches(list(rng.integers(STORED, size=(count, 4))))
        [learner.step(facts._replace(volumes=x)) for x in batches][-1]["loss_cls"].item()

    def scoring(count: int) -> None:
        score(learner.network, volumes, rng.integers(STORED, size=count), TARGET)

    rates, chunk = [], 100 if device.type == "cuda" else 2
    for work in (train, scoring):
        work(chunk // 2)
        barrier.wait(120)
        started, count = time.perf_counter(), 0
        while time.perf_counter() < started + seconds:
            work(chunk)
            count += chunk
        rates.append(count / (time.perf_counter() - started))
    return rates[0], rates[1], torch.cuda.max_memory_reserved()


def trials(shape: step.Shape, device: torch.device, seconds: float) -> Iterator[Row]:
    context = step.processes(device)
    method = Method(Recipe(Architecture("ADN", shape, attention=True), precision="auto"), step.adaptation())
    fits, most = (
        trials_per_gpu(method, device, MOST_PER_GPU) if device.type == "cuda" else 2,
        ceiling(method, device),
    )
    torch.cuda.empty_cache()
    with tempfile.TemporaryDirectory() as folder, context.Manager() as manager:
        store, noise = (
            Path(folder, "store.npy"),
            np.random.default_rng(0).normal(size=shape).astype(np.float16),
        )
        np.save(store, np.stack([noise] * STORED))
        for count in sorted({1, min(2, fits), fits}):
            with context.Pool(count) as pool:
                found = pool.starmap(_trial, [(store, device, seconds, manager.Barrier(count))] * count, 1)
            steps, scans, reserved = np.sum(found, axis=0)
            cost = f"{1000 / steps:.2f} ms a step with loading, {1000 / scans:.2f} ms to score a scan"
            yield f"{count} side by side", cost, None
    reserved /= count
    yield (
        "a trial's memory",
        f"{reserved / 1e6:.0f} MB, of at most {most / 1e6:.0f} expected",
        reserved < most,
    )


def rows(device: torch.device, shapes: list[step.Shape], against: list[str], seconds: float) -> Iterator[Row]:
    if device.type == "cuda":
        yield "encoder", f"plain PyTorch: {gpu_obstacle()}" if gpu_obstacle() else "Triton kernels", None
        yield from repeats(device)
    yield from agreement(device)
    for shape in shapes:
        size = "×".join(map(str, shape))
        results = step.compare([*against, "ad2a"], shape, device, torch.get_num_threads(), rounds=3)
        for name, (taken, megabytes) in results.items():
            ratio = taken / results["ad2a"].seconds
            yield (
                f"{size}: a step of {name}",
                f"{1000 * taken:.2f} ms ({ratio:.1f}× ad2a's), {megabytes:.0f} MB",
                None,
            )
        for what, value, passes in trials(shape, device, seconds):
            yield f"{size}: {what}", value, passes


def main(
    size: Annotated[list[str] | None, typer.Option(help="As in 121x145x121.")] = None,
    against: Annotated[list[str] | None, typer.Option(help="Set-ups of benchmarks.plain.")] = None,
    seconds: float = 1,
    cpu: Annotated[bool, typer.Option("--cpu", help="Go on without a GPU, to try this command.")] = False,
) -> None:
    warnings.filterwarnings("ignore", "Synchronization debug mode is a prototype")
    started, device = time.perf_counter(), prepare(torch.get_num_threads())
    if device.type != "cuda" and not cpu:
        raise typer.BadParameter("torch sees no GPU. --cpu tries the command without one.")
    print(
        torch.cuda.get_device_name() if device.type == "cuda" else "CPU", f"with torch {torch.__version__}\n"
    )
    print("| check | result | |\n| --- | --- | --- |")
    shapes, failed = list(map(step.size, size or ["121x145x121", "181x217x181"])), False
    for what, value, passes in rows(device, shapes, against or ["stock", "expert-eager", "expert"], seconds):
        failed |= passes is not None and not passes
        print(f"| {what} | {value} | {'' if passes is None else 'pass' if passes else 'FAIL'} |", flush=True)
    print(f"\nAll this took {time.perf_counter() - started:.0f} s.")
    raise typer.Exit(failed)


if __name__ == "__main__":
    typer.run(main)
