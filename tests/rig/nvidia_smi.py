"""The rig's nvidia-smi. It answers `-L` and the CSV queries about GPUs and their processes."""

import argparse
import os
import re
import sys
from contextlib import suppress
from pathlib import Path

RIG = Path(__file__).resolve().parents[1]  # the build copies this file into the rig's bin/
TOTAL_MIB = 8192
CONTEXT_MIB = 512
ALIASES = {
    "gpu_name": "name",
    "gpu_uuid": "uuid",
    "gpu_bus_id": "pci.bus_id",
    "used_memory": "used_gpu_memory",
}


def main():
    parser = argparse.ArgumentParser(prog="nvidia-smi")
    parser.add_argument("-L", "--list-gpus", action="store_true")
    parser.add_argument("-i", "--id")
    parser.add_argument("--query-gpu")
    parser.add_argument("--query-compute-apps")
    parser.add_argument("--format", default="csv")
    options = parser.parse_args()

    contexts = list(open_contexts())
    gpus = [describe_gpu(index, contexts) for index in range(int(os.getenv("RIG_GPUS", "4")))]
    if options.id:
        gpus = [gpu for gpu in gpus if {gpu["index"], gpu["uuid"]} & set(options.id.split(","))]
    if not gpus:
        print("No devices were found")
        return 6
    if options.query_gpu:
        return print_table(gpus, options.query_gpu, options.format, known=gpus[0])
    if options.query_compute_apps:
        processes = [
            describe_process(gpu, pid, program)
            for gpu in gpus
            for index, pid, program in contexts
            if index == gpu["index"]
        ]
        known = describe_process(gpus[0], "", "")
        return print_table(processes, options.query_compute_apps, options.format, known=known)
    for gpu in gpus:
        print(f"GPU {gpu['index']}: {gpu['name']} (UUID: {gpu['uuid']})")
    return 0


def open_contexts():
    """The GPU, pid and program of each context on this rig. native/devices.cpp marks them."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has ended, or is another user's
            if f"{RIG}/" not in (process / "maps").read_text(errors="replace"):
                continue
            for file in (process / "fd").iterdir():
                with suppress(FileNotFoundError):
                    if mark := re.match(r"/memfd:rig-context-(\d+)", str(file.readlink())):
                        yield mark[1], process.name, str((process / "exe").readlink())


def describe_gpu(index, contexts):
    used = CONTEXT_MIB * sum(gpu == str(index) for gpu, _, _ in contexts)
    return {
        "index": str(index),
        "name": "Simulated GPU",
        "uuid": f"GPU-{index:02x}000000-0000-0000-0000-000000000000",
        "pci.bus_id": f"00000000:{index:02X}:00.0",
        "driver_version": "580.00",
        "compute_cap": str(int(os.getenv("RIG_CAPABILITY", "90")) / 10),
        "compute_mode": "Default",
        "mig.mode.current": "[N/A]",
        "memory.total": f"{TOTAL_MIB} MiB",
        "memory.used": f"{used} MiB",
        "memory.free": f"{TOTAL_MIB - used} MiB",
        "utilization.gpu": "0 %",
    }


def describe_process(gpu, pid, program):
    return {
        "pid": pid,
        "name": program,
        "process_name": program,
        "uuid": gpu["uuid"],
        "pci.bus_id": gpu["pci.bus_id"],
        "used_gpu_memory": f"{CONTEXT_MIB} MiB",
    }


def print_table(rows, query, style, known):
    asked = query.split(",")
    fields = [ALIASES.get(field, field) for field in asked]
    if unknown := [field for field in fields if field not in known]:
        print(f'Field "{unknown[0]}" is not a valid field to query.')
        return 2
    if "noheader" not in style:
        print(", ".join(asked))
    for row in rows:
        line = ", ".join(row[field] for field in fields)
        print(re.sub(r" (MiB|%)", "", line) if "nounits" in style else line)
    return 0


if __name__ == "__main__":
    sys.exit(main())
