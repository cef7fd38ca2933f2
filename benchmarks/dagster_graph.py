"""The graph of `graphs.py` in Dagster's in-process executor. It runs in Dagster's environment."""

import json
import sys
import time
from pathlib import Path


def main(folder: Path) -> None:
    import dagster

    parents = json.loads((folder / "parents.json").read_text())

    def trivial(number: int) -> dagster.OpDefinition:
        after = {"after": dagster.In(dagster.Nothing)} if parents[number] else {}
        return dagster.op(name=f"t{number}", ins=after, out=dagster.Out(dagster.Nothing))(
            lambda: None
        )

    @dagster.job(executor_def=dagster.in_process_executor)
    def graph() -> None:
        ends: list[object] = []
        for number, before in enumerate(parents):
            ends.append(trivial(number)(**({"after": [ends[p] for p in before]} if before else {})))

    (folder / "home" / "dagster.yaml").write_text("telemetry:\n  enabled: false\n")
    quiet = {"loggers": {"console": {"config": {"log_level": "ERROR"}}}}
    with dagster.DagsterInstance.from_config(str(folder / "home")) as instance:
        began = time.perf_counter()
        result = graph.execute_in_process(run_config=quiet, instance=instance)
        seconds = time.perf_counter() - began
    if len(result.get_step_success_events()) != len(parents):
        raise SystemExit("not every step succeeded")
    with (folder / "seconds.txt").open("a") as times:
        print(seconds, file=times)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
