"""Benchmarks by name: what users supply, and downloads from a server on loopback."""

import hashlib
import io
import json
import os
import shutil
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from gdown.parse_url import parse_url
from support import command, draw_domain

from induda.data import named
from induda.data.benchmarks import BENCHMARKS, Archive
from induda.data.download import download
from induda.data.reader import list_images
from induda.errors import IndudaError


@pytest.fixture(autouse=True)
def data(tmp_path, monkeypatch):
    """$INDUDA_DATA, with the official addresses taken away so that no test can reach them."""
    for data_set, benchmark in list(BENCHMARKS.items()):
        monkeypatch.setitem(BENCHMARKS, data_set, benchmark._replace(hub_copy=None))
        for name, domain in benchmark.domains.items():
            offline = domain._replace(archive=domain.archive._replace(urls=()))
            monkeypatch.setitem(benchmark.domains, name, offline)
    monkeypatch.setenv("INDUDA_DATA", str(tmp_path / "data"))
    return tmp_path / "data"


@pytest.mark.parametrize(
    ("spec", "inside", "packed"),
    [
        ("office-31/amazon", "office-31/amazon/images", None),
        ("Office31/Amazon", "Office_31/Original_images/amazon/images", None),
        ("office-31/dslr", "dslr/images", ("office-31/domain_adaptation_images", "gztar")),
        ("office-home/real-world", "OfficeHome/OfficeHomeDataset_10072016/Real World", None),
        ("office-home/Real World", "office-home/Real_World", None),
        ("office-home/realworld", "Set/RealWorld", ("office-home/my copy", "zip")),
        ("visda-2017/validation", "validation", ("visda-2017/validation", "tar")),
        ("visda-2017/train", ".", ("visda-2017/train", "tar")),
    ],
)
def test_supplied_data_is_found_in_its_usual_spellings(data, tmp_path, spec, inside, packed):
    draw_domain((tmp_path / "loose" if packed else data) / inside, 0, sizes=2)
    if packed:
        shutil.make_archive(data / packed[0], packed[1], tmp_path / "loose")
    entries = list_images(spec)
    assert len(entries) == 6
    assert (
        "has 6 images in 3 classes, and the published set has"
        in named.count_notes(spec, entries)[0]
    )


def test_office_home_as_parquet_with_a_domain_column(data):
    (data / "office-home").mkdir(parents=True)
    images = [{"bytes": bytes([i]), "path": f"{i}.jpg"} for i in range(3)]
    table = pa.table(
        {"image": images, "domain": ["Art", "Real World", "Art"], "label": list("aab")}
    )
    pq.write_table(table, data / "office-home/train.parquet")
    assert [(e.path, e.label) for e in list_images("office-home/art")] == [
        ("0.jpg", "a"),
        ("2.jpg", "b"),
    ]


@pytest.fixture
def server():
    """Serves `content` with ranges, cutting each answer after `cut` bytes. Records the ranges."""

    class Handler(BaseHTTPRequestHandler):
        content = np.random.default_rng(0).bytes(3_000_000)
        cut = None
        starts = []  # noqa: RUF012

        hub = {}  # noqa: RUF012

        def answer_as_the_hub(self):
            files = [{"type": "file", "path": path, "size": 1, "oid": "0"} for path in self.hub]
            path = self.path.partition("/resolve/main/")[2]
            body = self.hub[path] if path else json.dumps(files).encode()
            if body is None:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.md5(body).hexdigest())
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = answer_as_the_hub

        def do_GET(self):
            if "/datasets/flwrlabs/office-home/" in self.path:
                return self.answer_as_the_hub()
            if self.path == "/missing":
                return self.send_error(404)
            body = b"<!DOCTYPE html><html>Quota exceeded" if self.path == "/page" else self.content
            start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").split("-")[0])
            start *= self.path != "/no-ranges"
            self.starts.append(start)
            self.send_response(206 if start else 200)
            if start:
                self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
            self.send_header("Content-Length", str(len(body) - start))
            self.end_headers()
            self.wfile.write(body[start:][: self.cut])

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as running:
        threading.Thread(target=running.serve_forever, args=(0.02,), daemon=True).start()
        Handler.url = f"http://127.0.0.1:{running.server_port}"
        yield Handler
        running.shutdown()


def archive(server, *paths, md5=None):
    urls = tuple(server.url + path for path in paths)
    return Archive("set.zip", urls, md5 or hashlib.md5(server.content).hexdigest())


def test_a_cut_download_is_not_kept_as_whole_and_resumes(server, data):
    server.cut = 600_000
    with pytest.raises(IndudaError, match="again to resume"):
        download(archive(server, "/file"), data, "the page")
    assert not (data / "set.zip").exists()
    server.cut = None
    assert download(archive(server, "/file"), data, "the page").read_bytes() == server.content
    assert server.starts[-1] > 1_000_000


def test_a_part_that_the_server_cannot_continue_is_fetched_again(server, data):
    server.cut = 600_000
    with pytest.raises(IndudaError):
        download(archive(server, "/file"), data, "the page")
    server.cut = None
    assert download(archive(server, "/no-ranges"), data, "the page").read_bytes() == server.content


@pytest.mark.parametrize("has_checksum", [True, False])
def test_a_quota_page_costs_no_part(server, data, has_checksum):
    def attempt(*paths):
        wanted = archive(server, *paths)
        return download(wanted if has_checksum else wanted._replace(md5=None), data, "the page")

    server.cut = 600_000
    for paths in [("/file", "/page"), ("/page",)]:
        with pytest.raises(IndudaError, match="a web page"):
            attempt(*paths)
    server.cut = None
    assert attempt("/file").read_bytes() == server.content
    assert server.starts[-1] > 1_000_000
    assert [file.name for file in data.iterdir() if file.stat().st_size] == ["set.zip"]


def test_parts_from_two_addresses_are_not_joined_without_a_checksum(server, data):
    server.cut = 600_000
    with pytest.raises(IndudaError):
        download(archive(server, "/file")._replace(md5=None), data, "the page")
    server.cut, server.content = None, server.content[::-1]
    other = archive(server, "/missing", "/copy")._replace(md5=None)
    assert download(other, data, "the page").read_bytes() == server.content


def test_office_home_falls_back_on_the_hubs_copy_and_takes_it_only_whole(server, data):
    for domain in ("Art", "Real World"):
        file = io.BytesIO()
        pq.write_table(pa.table({"image": [{"bytes": b"x"}], "domain": [domain]}), file)
        server.hub[f"data/{domain[:3]}.parquet"] = file.getvalue()
    script = (  # in a process of its own, because the client reads its address once
        "from induda.data import benchmarks, reader\n"
        "domains = benchmarks.BENCHMARKS['office-home'].domains\n"
        "for name, one in domains.items():\n"
        "    domains[name] = one._replace(archive=one.archive._replace(urls=()))\n"
        "print([len(reader.list_images(f'office-home/{name}')) for name in ('art', 'real-world')])"
    )
    environment = os.environ | {"HF_ENDPOINT": server.url, "HF_HOME": str(data.parent / "hf")}
    environment["HF_HUB_OFFLINE"] = "0"
    last, server.hub["data/Rea.parquet"] = server.hub["data/Rea.parquet"], None
    for _ in range(2):
        failure = command(sys.executable, "-c", script, env=environment, code=1)
        assert "flwrlabs/office-home failed too" in failure
    server.hub["data/Rea.parquet"] = last
    assert "[1, 1]" in command(sys.executable, "-c", script, env=environment)


def test_gdown_would_keep_every_resource_key():
    for benchmark in BENCHMARKS.values():
        for url in {url for domain in benchmark.domains.values() for url in domain.archive.urls}:
            assert not ("resourcekey" in url and parse_url(url)[0])


@pytest.mark.parametrize(
    ("path", "md5", "cause"),
    [("/page", None, "a web page"), ("/file", "0" * 32, "checksum"), ("/missing", None, "404")],
)
def test_a_failed_download_says_where_to_get_the_file_and_put_it(server, data, path, md5, cause):
    with pytest.raises(IndudaError, match=f"{cause}.*from the page and put it.* in {data}"):
        download(archive(server, path, md5=md5), data, "the page")
    assert [file.name for file in data.iterdir() if file.stat().st_size] == []


def test_a_named_domain_is_downloaded_once_from_the_first_address_that_works(
    server, tmp_path, monkeypatch
):
    draw_domain(tmp_path / "loose/OfficeHomeDataset_10072016/Art", 0, sizes=2)
    server.content = Path(
        shutil.make_archive(tmp_path / "set", "zip", tmp_path / "loose")
    ).read_bytes()
    domains = BENCHMARKS["office-home"].domains
    monkeypatch.setitem(
        domains, "art", domains["art"]._replace(archive=archive(server, "/missing", "/file"))
    )
    assert len(list_images("office-home/art")) == 6
    requests = len(server.starts)
    assert len(list_images("office-home/art")) == 6
    assert len(server.starts) == requests
