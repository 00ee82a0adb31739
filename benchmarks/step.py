"""Time one adaptation step (2 + 2 volumes: forward, backward, Adam) against the plain baselines.

    python -m benchmarks.step --size 121x145x121 --rounds 3

`--network` times a step on the source alone (4 volumes) of a built-in network, or of a class in own_networks.py.

Each contender runs in a process of its own. Memory is that process's peak resident size on a CPU, libraries
included, and the peak that torch allocated on a GPU.
"""

import argparse
import multiprocessing
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from benchmarks import own_networks, plain

if TYPE_CHECKING:
    from ad2a.training.learner import Learner
    from ad2a.training.sides import Batch
    from ad2a.training.stage import Adaptation

ALPHA, BETA, WIDTHS = 0.5, 0.1, (8, 16, 32, 64, 128)
Shape = tuple[int, ...]


class Result(NamedTuple):
    seconds: float
    megabytes: float


def _channels(shape: Shape) -> tuple[int, ...]:
    """As many of the paper's five stages as leave a map of 2³ or more."""
    return WIDTHS[: min(shape).bit_length() - 2]


def adaptation(alpha: float | None = ALPHA, beta: float = BETA) -> "Adaptation":
    """AD²A's, or without `alpha` the discriminator alone."""
    from ad2a.training.stage import Adaptation, Loss

    attention = [] if alpha is None else [Loss("alpha", "attention", alpha)]
    return Adaptation((Loss("beta", "adversary", beta), *attention))


def batch(x: torch.Tensor, labels: torch.Tensor) -> "Batch":
    """Labelled source scans and, if `x` has twice as many, target scans."""
    from ad2a.training.sides import Batch

    rows = torch.arange(len(x), device=x.device)
    targets = torch.cat([labels, torch.full_like(rows[len(labels) :], -1)])
    return Batch(x, targets, rows // len(labels), rows % len(labels), (0, 1)[: len(x) // len(labels)])


def learner(shape: Shape, device: torch.device, threads: int) -> "Learner":
    # Imported here, so that the baselines' memory holds none of it.
    from ad2a.models.architecture import Architecture
    from ad2a.training.device import best_precision, prepare
    from ad2a.training.learner import Learner
    from ad2a.training.stage import Recipe

    prepare(threads)
    architecture = Architecture("ADN", shape, channels=_channels(shape), attention=True)
    return Learner(Recipe(architecture, precision=best_precision(device)), device, adaptation())


def stepper(contender: str, shape: Shape, device: torch.device, threads: int) -> Callable[[], object]:
    torch.manual_seed(0)
    x, labels = torch.randn(4, 1, *shape, device=device), torch.tensor([0, 1], device=device)
    if contender != "ad2a":
        torch.set_num_threads(threads)
        baseline = plain.Learner(plain.Network(shape, _channels(shape)), plain.SETUPS[contender], device)
        return lambda: baseline.step(x[:2], labels, x[2:], ALPHA, BETA)
    ours, scans = learner(shape, device, threads), batch(x, labels)
    return lambda: ours.step(scans)


def stepper_of(
    network: str, contender: str, shape: Shape, device: torch.device, threads: int
) -> Callable[[], object]:
    """All sides have the same layers, and a linear head on each channel's mean."""
    from ad2a.models.architecture import Architecture
    from ad2a.models.network import Network
    from ad2a.training.device import best_precision, prepare
    from ad2a.training.learner import Learner
    from ad2a.training.stage import Recipe

    own = hasattr(own_networks, network)
    plan = Architecture(f"{own_networks.__name__}:{network}" if own else network, shape, head="pooled")
    x, labels = torch.randn(4, 1, *shape, device=device), torch.tensor([0, 1, 0, 1], device=device)
    if not contender.startswith("ad2a"):
        torch.set_num_threads(threads)
        built = Network(plan)
        layers = getattr(own_networks, network)() if own else built.encoder
        baseline = plain.Learner(
            plain.Pooled(layers, built.width, sided=not own), plain.SETUPS[contender], device
        )
        return lambda: baseline.step(x, labels)
    prepare(threads)
    precision = contender.partition("-")[2] or best_precision(device)
    ours, scans = Learner(Recipe(plan, precision=precision), device), batch(x, labels)
    return lambda: ours.step(scans)


def measure(
    contender: str, shape: Shape, device: torch.device, threads: int, rounds: int, network: str = ""
) -> Result:
    """The median of `rounds`, each of as many steps as fill half a second, after one round to warm up."""
    step = (partial(stepper_of, network) if network else stepper)(contender, shape, device, threads)

    def timed(steps: int) -> float:
        started = time.perf_counter()
        for _ in range(steps):
            step()
        if device.type == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - started) / steps

    timed(1)  # compiles, or searches for the fastest convolutions
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
        timed(3)  # ad2a records its step here, so that memory is counted
    seconds = [timed(1)]
    if seconds[0] < 0.25:
        seconds = [timed(round(0.5 / seconds[0])) for _ in range(rounds)]
    seconds += [timed(1) for _ in range(rounds - len(seconds))]
    if device.type == "cuda":
        peak = torch.cuda.max_memory_allocated()
    else:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Result(statistics.median(seconds), peak / 1e6)


def processes(device: torch.device) -> Any:
    """Where resident size is not measured, new processes are forked from one that has imported torch."""
    multiprocessing.set_forkserver_preload(["torch"])
    return multiprocessing.get_context("forkserver" if device.type == "cuda" else "spawn")


def compare(
    contenders: list[str], shape: Shape, device: torch.device, threads: int, rounds: int, network: str = ""
) -> dict[str, Result]:
    with ProcessPoolExecutor(1, processes(device), max_tasks_per_child=1) as pool:
        return {
            name: pool.submit(measure, name, shape, device, threads, rounds, network).result()
            for name in contenders
        }


def rows(shape: Shape, results: dict[str, Result]) -> str:
    ours, size = results["ad2a"], "×".join(map(str, shape))
    return "\n".join(
        f"| {size} | {name} | {1000 * seconds:.1f} | {megabytes:.0f} "
        f"| {seconds / ours.seconds:.1f}× | {ours.megabytes / megabytes:.2f} |"
        for name, (seconds, megabytes) in results.items()
    )


def size(text: str) -> Shape:
    shape = tuple(map(int, text.replace("×", "x").split("x")))
    if len(shape) != 3 or min(shape) < 4:
        raise argparse.ArgumentTypeError(f"give three lengths of 4 or more, as in 64x76x64, not {text}")
    return shape


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--size", type=size, nargs="+", default=[(121, 145, 121), (181, 217, 181)])
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--device", choices=["cpu", "cuda"], default="cuda" if torch.cuda.is_available() else "cpu"
    )
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument(
        "--against",
        choices=[*plain.SETUPS, "ad2a-bfloat16"],
        nargs="+",
        default=["stock", "expert", "expert-eager"],
    )
    parser.add_argument("--network", default="")
    options = parser.parse_args()
    if "ad2a-bfloat16" in options.against and not options.network:
        parser.error("ad2a-bfloat16 needs --network")
    if options.device == "cuda" and not torch.cuda.is_available():
        parser.error("torch sees no GPU: use --device cpu")
    device = torch.device(options.device)
    hardware = torch.cuda.get_device_name() if device.type == "cuda" else f"CPU, threads: {options.threads}"
    print(
        f"{hardware}; bfloat16: {'yes' if plain.has_bfloat16(device) else 'no'}; torch {torch.__version__}\n"
    )
    print("| volume | contender | ms per step | peak MB | ad2a's speed-up | ad2a's share of memory |")
    print("| --- " * 6 + "|")
    for shape in options.size:
        results = compare(
            [*options.against, "ad2a"], shape, device, options.threads, options.rounds, options.network
        )
        print(rows(shape, results), flush=True)


if __name__ == "__main__":
    main()
