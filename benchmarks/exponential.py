"""stateless_exponential_ beside torch's exponential_, NumPy's standard_exponential and fill_."""

import argparse
from pathlib import Path

import numpy as np
import torch
from timing import Call, compare, duration, options, table

import torch_ascend_ops as ao

SIZES = [8, 128, 2048, 2**15, 151_936, 2**20, 2**22, 2**24, 2**27]


def ours(x: torch.Tensor) -> Call:
    seed, offset = torch.tensor([1234]).to(x.device), torch.tensor([0]).to(x.device)
    return lambda: torch.ops.ascend.stateless_exponential_(x, seed, offset)


def with_settings(call: Call, backend: str = "native", threads: int = 1) -> Call:
    def run() -> None:
        torch.set_num_threads(threads)
        with ao.use_backend(backend):
            call()
        torch.set_num_threads(1)

    return run


def sweep(numel: int) -> dict[str, float]:
    x, generator = torch.empty(numel), np.random.Generator(np.random.PCG64(0))
    array = x.numpy()
    calls = {
        "ours": ours(x),
        "torch": x.exponential_,
        "NumPy": lambda: generator.standard_exponential(dtype=np.float32, out=array),
        "fill_": lambda: x.fill_(1.0),
    }
    return compare(calls, rounds=15 if numel <= 2**24 else 5)


def plot(times: dict[int, dict[str, float]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    labels = {
        "torch": "Tensor.exponential_",
        "NumPy": "NumPy, PCG64",
        "ours": "stateless_exponential_",
        "fill_": "fill_",
    }
    for name, label in labels.items():
        axes.loglog(list(times), [each[name] / numel * 1e9 for numel, each in times.items()], "o-", label=label)
    axes.set(xlabel="float32 elements", ylabel="ns per element (lower is better)", title="One thread")
    axes.grid(alpha=0.3)
    axes.legend()
    figure.savefig(path, dpi=110)


def variants() -> list[list[object]]:
    rows: list[list[object]] = []
    for dtype in (torch.float32, torch.float16, torch.bfloat16):
        x = torch.empty(2**24, dtype=dtype)
        calls = {"torch": x.exponential_, "native": ours(x)}
        if dtype == torch.float32:
            calls |= {
                "native, two threads": with_settings(ours(x), threads=2),
                "torch backend": with_settings(ours(x), "torch"),
            }
        times = compare(calls, rounds=9)
        for name in list(calls)[1:]:
            ratios = f"{times['torch'] / times[name]:.1f}x", f"{times['native'] / times[name]:.2f}x"
            rows.append([f"{str(dtype).removeprefix('torch.')}, {name}", duration(times[name]), *ratios])
    return rows


def on_cpu(plot_path: Path | None) -> None:
    times = {numel: sweep(numel) for numel in SIZES}
    rows = [
        [
            f"{numel:,}",
            *(duration(t[name]) for name in t),
            f"{t['torch'] / t['ours']:.2f}x",
            f"{t['NumPy'] / t['ours']:.2f}x",
        ]
        for numel, t in times.items()
    ]
    table("float32", ["Elements", "Ours", "torch", "NumPy", "`fill_`", "Over torch", "Over NumPy"], rows)
    table("2^24 elements", ["Path", "Time", "Over torch", "Over native, one thread"], variants())
    if plot_path:
        plot(times, plot_path)


def on_device(device: torch.device, largest: int) -> None:
    rows = []
    for numel in (size for size in SIZES if size <= largest):
        x = torch.empty(numel, device=device)
        times = compare(
            {"ours": ours(x), "own": x.exponential_}, wait=lambda: torch.get_device_module(device).synchronize(device)
        )
        rows.append(
            [f"{numel:,}", duration(times["ours"]), duration(times["own"]), f"{times['ours'] / times['own']:.2f}"]
        )
    table(f"float32 on {device}", ["Elements", "Ours", "The device's own `exponential_`", "Ours / own"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", type=lambda name: torch.device(name.lower()), default="cpu", help="such as npu")
    parser.add_argument("--largest", type=int, default=SIZES[-1], help="the most elements to try on an accelerator")
    parser.add_argument("--plot", type=Path, help="where to write a plot of the CPU's times")
    chosen = options(parser)
    if chosen.device.type == "cpu":
        on_cpu(chosen.plot)
    else:
        on_device(chosen.device, chosen.largest)
