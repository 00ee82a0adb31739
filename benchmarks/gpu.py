"""Every check and benchmark of a GPU, in one table. It needs no Ray.

python -m benchmarks.gpu
"""

import multiprocessing
import time
from collections.abc import Iterator
from typing import Annotated, Any

import torch
import typer

from ad2a.models.architecture import Architecture
from ad2a.models.networks import NETWORKS, TARGET, Network
from ad2a.training import objective
from ad2a.training.device import autocast, best_precision, full_precision, prepare
from ad2a.training.footprint import trials_per_gpu
from ad2a.training.loop import Learner
from ad2a.training.scoring import outputs
from ad2a.training.stage import Recipe
from benchmarks import step

Row = tuple[str, str, bool | None]  # what, its value, and whether it passes
SMALL = (37, 44, 40)


def agreement(device: torch.device) -> Iterator[Row]:
    """One step's gradients, and the probabilities after it, against the CPU in float32."""
    x, labels = torch.randn(4, 1, *SMALL, generator=torch.Generator().manual_seed(0)), torch.tensor([0, 1])

    def run(plan: Architecture, on: torch.device, precision: str) -> tuple[torch.Tensor, Any]:
        network = Network(plan, adapts=True).to(on)
        with full_precision(on):
            with autocast(on, precision):
                loss, _ = objective.adversarial(network, x.to(on), labels.to(on), step.ALPHA, step.BETA)
            loss.backward()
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


def no_sync(device: torch.device) -> Row:
    plan = Architecture("ADN", SMALL, channels=(8, 16, 32, 64), attention=True)
    learner = Learner(Recipe(plan, precision=best_precision(device)), device, True, step.ALPHA, step.BETA)
    x, labels = torch.randn(4, 1, *SMALL, device=device), torch.tensor([0, 1], device=device)
    learner.step(x, labels)
    torch.cuda.set_sync_debug_mode("error")
    try:
        learner.step(x, labels)
        return "host syncs in a step", "none", True
    except RuntimeError as error:
        return "host syncs in a step", str(error), False
    finally:
        torch.cuda.set_sync_debug_mode("default")


def _steps_per_second(shape: step.Shape, device: torch.device, seconds: float, barrier: Any) -> float:
    one = step.stepper("ad2a", shape, device, 1)
    one()
    barrier.wait(120)
    started, count = time.perf_counter(), 0
    while time.perf_counter() < started + seconds:
        count += bool(one())
    if device.type == "cuda":
        torch.cuda.synchronize()
    return count / (time.perf_counter() - started)


def sharing(shape: step.Shape, device: torch.device, counts: list[int], seconds: float) -> Iterator[Row]:
    context = multiprocessing.get_context("spawn")
    for count in counts:
        with context.Manager() as manager, context.Pool(count) as pool:
            rates = pool.starmap(
                _steps_per_second, [(shape, device, seconds, manager.Barrier(count))] * count, 1
            )
        yield f"{count} side by side", f"{sum(rates):.1f} steps a second in all", None


def rows(device: torch.device, shapes: list[step.Shape], against: list[str], seconds: float) -> Iterator[Row]:
    yield from agreement(device)
    if device.type == "cuda":
        yield no_sync(device)
    for shape in shapes:
        size, fits = "×".join(map(str, shape)), 2
        results = step.compare([*against, "ad2a"], shape, device, torch.get_num_threads(), rounds=3)
        for name, (taken, megabytes) in results.items():
            ratio = taken / results["ad2a"].seconds
            yield (
                f"{size}: a step of {name}",
                f"{1000 * taken:.1f} ms ({ratio:.1f}× ad2a's), {megabytes:.0f} MB",
                None,
            )
        if device.type == "cuda":
            fits = trials_per_gpu(
                Recipe(Architecture("ADN", shape, attention=True), precision="auto"), True, device
            )
            torch.cuda.empty_cache()
            yield f"{size}: trials that fit in memory", str(fits), None
        for what, value, _ in sharing(
            shape, device, [count for count in (1, 2, 4) if count <= fits], seconds
        ):
            yield f"{size}: {what}", value, None


def main(
    size: Annotated[list[str] | None, typer.Option(help="As in 121x145x121.")] = None,
    against: Annotated[list[str] | None, typer.Option(help="Set-ups of benchmarks.plain.")] = None,
    seconds: float = 3,
    cpu: Annotated[bool, typer.Option("--cpu", help="Go on without a GPU, to try this command.")] = False,
) -> None:
    device = prepare(torch.get_num_threads())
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
    raise typer.Exit(failed)


if __name__ == "__main__":
    typer.run(main)
