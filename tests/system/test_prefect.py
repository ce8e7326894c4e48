"""The flow, on a real Prefect server and a real Dask cluster, both on loopback."""

import base64
import contextlib
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tomllib
import urllib.error
import urllib.request

import psutil
import pyarrow.parquet as pq
import pytest
from planted import plant_modules
from safetensors.numpy import load_file
from support import QUICK, QUICK_OPTIONS, command, draw_domain, processes_in, stages_run, wait_for

TINY = {"presets": ["demo"], "overrides": QUICK}


@contextlib.contextmanager
def running(words, log, **options):
    # A shell's background jobs ignore Ctrl-C, and hand that on
    options["preexec_fn"] = lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    with (
        log.open("w") as file,
        subprocess.Popen(list(map(str, words)), stdout=file, stderr=file, **options) as process,
    ):
        try:
            yield process
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(20)
            process.kill()


def unused_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """A miniature Office-Home archive in the official layout. Product's images are broken."""
    root = tmp_path_factory.mktemp("data")
    top = root / "loose/OfficeHomeDataset_10072016"
    for seed, domain in enumerate(["Art", "Clipart", "Product", "Real World"]):
        draw_domain(top / domain, seed, ("Alarm_Clock", "Backpack", "TV"), 6)
    for file in top.glob("Product/*/*"):
        file.write_bytes(b"")
    (top / "ImageInfo.csv").write_text("Category,Class,Image\n")
    shutil.make_archive(root / "sets/office-home/OfficeHomeDataset_10072016", "zip", top.parent)
    return root / "sets"


class Served:
    def __init__(self, folder):
        self.folder = folder
        api = tomllib.loads((folder / "prefect.toml").read_text())["api"]
        self.url, self.secret = api["url"], api["auth_string"]

    def start(self, deployment, *options, code=0, **parameters):
        words = [
            "prefect",
            "deployment",
            "run",
            f"induda/{deployment}",
            "--params",
            json.dumps(parameters),
        ]
        self.output = command(*words, *options, cwd=self.folder, code=code)
        return re.search(r"UUID: (\S+)", self.output)[1]

    def run(self, deployment, code=0, **parameters):
        return self.start(deployment, "--watch", code=code, **parameters)

    def ask(self, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        secret = base64.b64encode(self.secret.encode()).decode()
        headers = {"Content-Type": "application/json", "Authorization": f"Basic {secret}"}
        request = urllib.request.Request(self.url + path, data, headers)
        with urllib.request.urlopen(request) as answer:
            return json.load(answer)

    def state(self, run):
        return self.ask(f"/flow_runs/{run}")["state"]

    def stages(self, run):
        """Those that did work. Logs reach the server a little after the run ends."""

        def all_messages():
            found = []
            while page := self.ask(
                "/logs/filter", {"logs": {"flow_run_id": {"any_": [run]}}, "offset": len(found)}
            ):
                found += page
            own = (entry["message"] for entry in found if not entry["task_run_id"])
            if any(message.startswith("Finished in state") for message in own):
                return [entry["message"] for entry in found]

        return stages_run("\n".join(wait_for(all_messages)))

    def results(self, deployment):
        return pq.read_table(self.folder / f"runs/{deployment}/results.parquet").to_pylist()


@pytest.fixture(scope="module")
def served(tmp_path_factory, data, shapes):
    folder = tmp_path_factory.mktemp("served") / "project"
    command(
        "induda",
        "init",
        folder,
        "--source",
        shapes[0],
        "--target",
        shapes[1],
        "--preset",
        "demo",
        *QUICK_OPTIONS,
    )
    command("dvc", "remote", "add", "-d", "shared", folder.parent / "remote", cwd=folder)
    plant_modules(folder)
    log = folder.parent / "serve.log"
    environment = os.environ | {"INDUDA_DATA": str(data), "FORCE_COLOR": "1"}
    with running(["induda", "serve"], log, cwd=folder, env=environment) as process:
        wait_for(lambda: "Serving at" in log.read_text() or process.poll() is not None)
        assert process.poll() is None, log.read_text()
        yield Served(folder)
    assert not (folder / "prefect.toml").exists()
    wait_for(lambda: not processes_in(folder, "prefect"), 10)


def test_a_benchmark_shares_work_survives_a_failed_task_and_ends_with_its_table(served):
    tasks = ["Art>Clipart", "Art>Product", "Ar>Rw", "Real_World>Clipart"]
    run = served.run("office-home", code=1, tasks=tasks, **TINY)
    assert re.search(
        r"1 of 4 tasks failed: Art>Product, seed 0 .* cannot be used", served.state(run)["message"]
    )
    assert "1 of 4 tasks failed" in served.output
    ran = served.stages(run)
    assert [
        ran.count(stage)
        for stage in ("split source", "split target", "pretrain", "masks", "align 1")
    ] == [2, 2, 2, 2, 3]

    rows = served.results("office-home")
    assert [row["task"] for row in rows] == ["Art>Clipart", "Art>Real World", "Real World>Clipart"]
    assert all(row["accuracy"] > 0.9 and row["seconds"] > 0 for row in rows)
    table = (served.folder / "runs/office-home/results.md").read_text()
    assert "Mean of these 3" in table and "- Art>Product, seed 0:" in table
    assert served.ask("/artifacts/office-home-results/latest")["data"] == table

    task_runs = served.ask("/task_runs/filter", {"flow_runs": {"id": {"any_": [run]}}})
    attempts = {task["name"]: task["run_count"] for task in task_runs}
    assert attempts["Art>Clipart, seed 0: align@1"] == 1
    assert (
        attempts["Art>Product, seed 0: download"] == attempts["Art>Product, seed 0: plan"] == 1
    )  # no retry

    # The manual's way to free disk space
    workspaces = [lock.parent for lock in served.folder.glob("runs/*/*/*/dvc.lock")]
    command("dvc", "gc", "--workspace", "--force", "--projects", *workspaces, cwd=served.folder)
    shutil.rmtree(served.folder / "runs/office-home/art-to-clipart/seed-0/out")
    again = served.run("office-home", tasks=tasks[:1], **TINY)
    assert served.stages(again) == ["plan", "review"]


def test_the_server_is_the_projects_own_and_closed_to_other_web_pages(served):
    def allowed(origin):
        request = urllib.request.Request(f"{served.url}/health", headers={"Origin": origin})
        with urllib.request.urlopen(request) as answer:
            return answer.headers["Access-Control-Allow-Origin"]

    own = served.url.removesuffix("/api")
    assert allowed(own) == own and allowed("https://example.org") is None
    assert (served.folder / ".dvc/tmp/prefect/prefect.db").exists()


def test_only_the_owner_can_use_the_server(served):
    with pytest.raises(urllib.error.HTTPError, match="401"):
        urllib.request.urlopen(f"{served.url}/deployments/name/induda/project")
    for private in ("prefect.toml", ".dvc/tmp/prefect"):
        assert (served.folder / private).stat().st_mode & 0o077 == 0
        command("git", "check-ignore", private, cwd=served.folder)
    assert not processes_in(served.folder, served.secret)  # anyone can read a command line
    schema = served.ask("/deployments/name/induda/project")["parameter_openapi_schema"]
    assert "project" not in schema["properties"]


def test_a_folder_of_domains_is_a_benchmark_and_a_refusal_shows_its_reason(served, shapes):
    served.run("domains", code=1)
    assert "two or more domains" in " ".join(served.output.split())
    for name, domain in zip(["day", "night {1}"], shapes, strict=True):
        shutil.copytree(domain, served.folder / "domains" / name)
    served.run("domains", presets=["demo"], overrides=QUICK | {"rounds": 0})
    assert [row["task"] for row in served.results("domains")] == ["day>night {1}", "night {1}>day"]


def test_a_cancelled_run_leaves_nothing_behind_and_the_next_resumes(served):
    run = served.start("project", overrides={"flow.steps": 100_000})
    wait_for(lambda: processes_in(served.folder, "stages.flow"))
    command("prefect", "flow-run", "cancel", run, cwd=served.folder)
    wait_for(lambda: served.state(run)["type"] == "CANCELLED")
    wait_for(lambda: not processes_in(served.folder / "runs"), 10)

    run = served.run("project", overrides={"rounds": 3}, stop_at_churn=0.05)
    assert served.stages(run) == [
        "plan",
        "flow 1",
        "align 1",
        "pseudo-label 2",
        "plan",
        "finish",
        "evaluate",
        "report",
        "review",
    ]
    assert served.results("project")[0]["accuracy"] > 0.9


def test_each_gpu_gets_its_own_task(served):
    run = served.start("project", seeds=[1, 2], gpus=["GPU-6", "GPU-7"], overrides={"rounds": 0})
    seen, listening = set(), set()

    def finished():
        for process in processes_in(served.folder / "runs", "stages.pretrain"):
            with contextlib.suppress(Exception):
                seen.add(process.environ()["CUDA_VISIBLE_DEVICES"])
        for process in processes_in(served.folder, "python"):
            with contextlib.suppress(psutil.Error):
                sockets = [s for s in psutil.net_connections() if s.pid == process.pid]
                listening.update(s.laddr.ip for s in sockets if s.status == psutil.CONN_LISTEN)
        return served.state(run)["type"] in ("COMPLETED", "FAILED", "CRASHED")

    wait_for(finished)
    assert served.state(run)["type"] == "COMPLETED"
    assert seen == {"GPU-6", "GPU-7"}
    assert listening == {"127.0.0.1"}
    assert "±" in (served.folder / "runs/project/results.md").read_text()


def test_a_cluster_shares_through_the_remote_and_outlasts_a_worker(served, data, tmp_path):
    with contextlib.ExitStack() as stack:
        scheduler = [
            "dask",
            "scheduler",
            "--host",
            "127.0.0.1",
            "--port",
            "0",
            "--no-dashboard",
            "--dashboard-address",
            "127.0.0.1:0",
        ]
        stack.enter_context(
            running([*scheduler, "--scheduler-file", tmp_path / "at"], tmp_path / "log")
        )
        wait_for(lambda: (tmp_path / "at").exists() and (tmp_path / "at").read_text().endswith("}"))
        address = json.loads((tmp_path / "at").read_text())["address"]
        workers = {}
        for home in (tmp_path / "one", tmp_path / "two"):
            own = {
                "INDUDA_DATA": str(shutil.copytree(data, home / "data")),
                "XDG_CACHE_HOME": str(home / "cache"),
            }
            words = [
                "dask",
                "worker",
                address,
                "--nthreads",
                "1",
                "--no-nanny",
                "--host",
                "127.0.0.1",
                "--no-dashboard",
                "--dashboard-address",
                "127.0.0.1:0",
            ]
            workers[home] = stack.enter_context(
                running(words, home / "log", cwd=home, env=os.environ | own)
            )

        tasks = ["Clipart>Art", "Clipart>Real World"]
        run = served.start("office-home", tasks=tasks, scheduler=address, **TINY)
        victim = wait_for(
            lambda: next((h for h in workers if processes_in(h, "stages.align")), None), 240
        )
        workers.pop(victim).send_signal(signal.SIGKILL)
        wait_for(lambda: not processes_in(victim), 10)
        wait_for(lambda: served.state(run)["type"] != "RUNNING", 240)
        assert served.state(run)["type"] == "COMPLETED", served.state(run)
        assert [row["task"] for row in served.results("office-home")] == tasks
        ran = served.stages(run)
        assert ran.count("pretrain") == 1 and ran.count("embed") <= 2

        # Cancelling also ends a stage on another machine
        (survivor,) = workers
        endless = {"presets": ["demo"], "overrides": QUICK | {"pretrain.steps": 100_000}}
        run = served.start("office-home", tasks=["Real World>Art"], scheduler=address, **endless)
        wait_for(lambda: processes_in(survivor, "stages.pretrain"))
        command("prefect", "flow-run", "cancel", run, cwd=served.folder)
        wait_for(lambda: not processes_in(survivor), 60)

    workspace = served.folder / "runs/office-home/clipart-to-art/seed-0"
    command("dvc", "pull", "masks", cwd=workspace)
    assert load_file(workspace / "out/masks.safetensors")["masks"].shape == (3, 128)


def test_prefect_yaml_deploys_to_a_work_pool(served):
    shipped = served.folder / "prefect.yaml"  # renamed, or `serve` would take their runs too
    shipped.write_text(shipped.read_text().replace("- {name: ", "- {name: pool-"))
    for planted in served.folder.glob("*.py"):  # Prefect's own worker imports from the folder
        planted.unlink()
    command("prefect", "work-pool", "create", "induda", "--type", "process", cwd=served.folder)
    command("prefect", "--no-prompt", "deploy", "--all", cwd=served.folder)
    deployments = served.ask("/deployments/filter", {})
    assert {(d["name"], d["work_pool_name"]) for d in deployments} >= {
        (f"pool-{name}", "induda") for name in ("office-home", "office-31", "visda-2017", "project")
    }
    run = served.start("pool-project", overrides={"tau_frac": 2})
    command("prefect", "worker", "start", "--pool", "induda", "--run-once", cwd=served.folder)
    assert "`tau_frac` cannot be 2" in served.state(run)["message"]


@pytest.mark.parametrize("blow", [signal.SIGKILL, signal.SIGINT], ids=["SIGKILL", "Ctrl-C"])
def test_serving_behind_a_proxy_and_ending_it_leaves_nothing_behind(tmp_path, blow):
    folder, log = tmp_path / "project", tmp_path / "log"
    command("induda", "init", folder, "--set", "pretrain.steps=100000")
    proxy = {"http_proxy": f"http://127.0.0.1:{unused_port()}", "no_proxy": "example.org"}
    with running(["induda", "serve"], log, cwd=folder, env=os.environ | proxy) as process:
        wait_for(lambda: "Serving at" in log.read_text())
        assert "Add 127.0.0.1 to `no_proxy`" in log.read_text()
        Served(folder).start("project")
        wait_for(lambda: processes_in(folder, "stages.pretrain"))
        process.send_signal(blow)
        wait_for(lambda: not processes_in(folder, "python"), 60)


def test_a_configured_server_is_used_and_never_replaced(tmp_path):
    command("induda", "init", tmp_path)
    url = f"http://127.0.0.1:{unused_port()}/api"
    environment = os.environ | {"PREFECT_API_URL": url}
    assert f"{url}, does not answer" in command(
        "induda", "serve", cwd=tmp_path, code=1, env=environment
    )


def test_a_server_that_takes_the_port_meanwhile_is_not_taken_for_ours(tmp_path):
    folder, log, port = tmp_path / "project", tmp_path / "log", unused_port()
    command("induda", "init", folder)
    (tmp_path / "api").mkdir()
    (tmp_path / "api/health").write_text("true")
    other = ["python", "-m", "http.server", "--bind", "127.0.0.1", port]
    with running(["induda", "serve", "--port", port], log, cwd=folder) as process:
        wait_for(lambda: "Starting" in log.read_text())
        with running(other, tmp_path / "other.log", cwd=tmp_path):
            assert process.wait(120) == 1
    assert "the Prefect server did not start" in log.read_text()
