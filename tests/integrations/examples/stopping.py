"""Stop an example on two ranks in mid-epoch, start it again, and see which rows it has trained on."""

import json

from tests.jobs import BIN, ROOT, free_port, run, torchrun

# The examples save after 50 steps, so the ten after that are lost with the weights.
SAVED_AT, STOP_AT = 50, 60


def stop_and_resume(folder, example, *arguments, bin=BIN, env=None):
    """The second job's output, and for each of two epochs the rows that have reached the final weights."""

    def job(name, stop_at):
        watched = [
            "-m",
            "tests.integrations.examples.watched_example",
            name,
            stop_at,
            ROOT / "examples" / example,
        ]
        address = f"127.0.0.1:{free_port()}"
        settings = {"PYTHONPATH": ROOT, "HF_HUB_OFFLINE": 1, "JAX_PLATFORMS": "cpu", **(env or {})}
        settings |= {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
        command = torchrun(2, *watched, "clicks", *arguments, bin=bin)
        output = run(command, env=settings, cwd=folder, check=name == "resumed").stdout
        lines = [line for path in folder.glob(f"{name}-*.jsonl") for line in path.read_text().splitlines()]
        return output, list(map(json.loads, lines))

    output, stopped = job("stopped", STOP_AT)
    assert "the job is stopped" in output, output
    output, resumed = job("resumed", -1)
    steps = [step for step in stopped if step[1] < SAVED_AT] + resumed
    return output, [sorted(row for at, _, rows in steps if at == epoch for row in rows) for epoch in (0, 1)]
