"""Addresses as data, against servers on loopback and with made-up credentials."""

import base64
import gc
import gzip
import io
import os
import pickle
import sys
import tempfile
import threading
import traceback
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace
from uuid import uuid4

import numpy as np
import polars as pl
import pytest

import betahat as bh
from tests.cli.test_commands import run_here
from tests.support import close

SECRET = "s3cr3t"
SIGNED = f"sig={SECRET}%2Fa%3D&mail=a@b"
ISOLATION = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "no_proxy": "127.0.0.1",
    **dict.fromkeys(
        ("AWS_SHARED_CREDENTIALS_FILE", "AWS_CONFIG_FILE", "BOTO_CONFIG", "NETRC"), os.devnull
    ),
}
RANDOM = np.random.default_rng(0)
DATA = pl.DataFrame({"x": RANDOM.normal(size=300), "e": RANDOM.normal(size=300)}).with_columns(
    y=pl.col("x").exp() + pl.col("e")
)
SLOPE = np.polyfit(DATA["x"], DATA["y"], 1)[0]


def encoded(frame, format):
    if format == "csv.gz":
        return gzip.compress(encoded(frame, "csv"))
    buffer = io.BytesIO()
    if format == "dta":
        frame.to_pandas().to_stata(buffer, write_index=False)
    else:
        getattr(frame, f"write_{format}")(buffer)
    return buffer.getvalue()


def slope(data, **options):
    return bh.ols("y ~ x", data, **options).coef["x"]


class Handler(BaseHTTPRequestHandler):
    """The first folder of a path says how the server behaves."""

    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.do_GET(with_body=False)

    def do_GET(self, with_body=True):
        path, _, query = self.path.partition("?")
        _, manner, name = path.split("/")
        password = "Basic " + base64.b64encode(f"ann:{SECRET}".encode()).decode()
        if manner == "private" and (query, self.headers["Authorization"]) != (SIGNED, password):
            return self.send_error(403)
        if name not in self.server.files:
            return self.send_error(404)
        whole = body = self.server.files[name]
        is_part = "Range" in self.headers and manner not in ("whole", "endless")
        if is_part:
            first, last = map(int, self.headers["Range"].removeprefix("bytes=").split("-"))
            body = whole[first : last + 1]
            if self.server.is_broken:
                return self.send_error(500)
        self.send_response(206 if is_part else 200)
        self.send_header("ETag", str(hash(whole)))
        if manner != "endless":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if with_body:
            self.server.sent.append(len(body))
            with suppress(ConnectionError):
                self.wfile.write(body)
        return None


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path):
    """Nothing may look for credentials, or leave loopback."""
    monkeypatch.chdir(tmp_path)
    for name, value in ISOLATION.items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def workers(client):
    settings = ISOLATION
    client.run(lambda: os.environ.update(settings))
    return client


@pytest.fixture
def long_files(monkeypatch, streaming):
    monkeypatch.setattr("betahat.sources.files.remote.listing.SMALL_BYTES", -1)
    monkeypatch.setattr("betahat.sources.files.text.blocks.BLOCK_BYTES", 4096)


@pytest.fixture
def web():
    pytest.importorskip("aiohttp")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.sent, server.is_broken = {"d.csv": encoded(DATA, "csv")}, [], False
        server.url = f"http://127.0.0.1:{server.server_port}"
        server.private = f"http://ann:{SECRET}@127.0.0.1:{server.server_port}/private"
        threading.Thread(target=server.serve_forever, args=[0.005], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def s3_options():
    pytest.importorskip("s3fs")
    pytest.importorskip("flask")
    server = pytest.importorskip("moto.server").ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    yield {"key": "made-up", "secret": SECRET, "endpoint_url": endpoint}
    server.stop()


@pytest.fixture(params=["memory", "s3"])
def store(request):
    fsspec = pytest.importorskip("fsspec")
    options = request.getfixturevalue("s3_options") if request.param == "s3" else {}
    system, root = fsspec.filesystem(request.param, **options), f"{request.param}://{uuid4()}"
    system.mkdir(root)
    return SimpleNamespace(
        root=root,
        options=options,
        put=lambda key, content: system.pipe_file(f"{root}/{key}", content),
        read=lambda key: bh.read(f"{root}/{key}", storage_options=options),
    )


@pytest.mark.parametrize("manner", ["ranges", "whole", "endless"])
def test_a_small_file_is_downloaded_once_and_removed(web, manner, tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    close(slope(f"{web.url}/{manner}/d.csv", vcov="HC3"), SLOPE)
    # Where no length is stated, fsspec starts a second request to look for one.
    assert len(web.sent) == (2 if manner == "endless" else 1)
    gc.collect()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("manner", ["ranges", "whole"])
@pytest.mark.parametrize("format", ["csv", "csv.gz", "ndjson", "parquet", "ipc", "excel", "dta"])
def test_long_files_of_each_format(web, long_files, manner, format):
    web.files["data"] = encoded(DATA, format)
    close(slope(f"{web.url}/{manner}/data"), SLOPE, 1e-12)


def test_only_the_columns_in_use_are_fetched(web, long_files, monkeypatch):
    monkeypatch.setattr("betahat.sources.files.remote.file.REQUEST_BYTES", 512)
    wide = DATA.hstack(pl.DataFrame(RANDOM.normal(size=(300, 200))))
    web.files["data"] = encoded(
        pl.concat([wide] * 10).with_columns(pl.all().exclude("x", "y").cum_sum()), "parquet"
    )
    close(slope(f"{web.url}/ranges/data"), SLOPE)
    assert sum(web.sent) < len(web.files["data"]) / 5


def test_a_file_that_changes_between_passes(web, long_files):
    data = bh.read(f"{web.url}/ranges/d.csv")
    web.files["d.csv"] = web.files["d.csv"].replace(b"1", b"2")
    with pytest.raises(bh.DataError, match="has changed since it was opened"):
        slope(data)


@pytest.mark.parametrize("manner", ["ranges", "whole"])
def test_dask_workers_fetch_for_themselves(web, long_files, workers, manner):
    web.files["data"] = encoded(DATA, "parquet")
    close(slope([f"{web.url}/{manner}/{name}" for name in web.files], scheduler=workers), SLOPE)


def test_credentials_reach_the_server_and_no_output(web, tmp_path):
    url = f"{web.private}/d.csv?{SIGNED}"
    data = bh.read(url)
    fit = bh.ols("y ~ x", data)
    close(fit.coef["x"], SLOPE)
    fit.save("fit.json")
    status, checked, _ = run_here(
        f"betahat check 'y ~ x' '{url}' --storage-option headers.A={SECRET}"
    )
    assert status == 0
    assert f"{web.url}/private/d.csv" in checked
    file = data.files.tables[0].file
    for text in (checked, data, file, fit, pickle.dumps(fit), (tmp_path / "fit.json").read_text()):
        assert SECRET not in str(text)


def failure(call):
    with pytest.raises(bh.BetahatError) as caught:
        call()
    assert SECRET not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


@pytest.mark.parametrize(
    ("url", "message"),
    [
        (f"{{private}}/absent.csv?{SIGNED}", "private/absent.csv: there is no such file"),
        (f"{{private}}/d.csv?old={SECRET}", "the server refused (403)"),
        (f"{{private}}/page?{SIGNED}", "is a web page"),
        (f"http://ann:{SECRET}/x@127.0.0.1/d.csv", "write / as %2F"),
        (f"nonesuch://ann:{SECRET}@127.0.0.1/d.csv", "not a known protocol"),
    ],
)
def test_errors_name_the_cause_and_no_credentials(web, url, message):
    web.files["page"] = b"<html>Sign in</html>"
    assert message in failure(lambda: bh.read(url.format(private=web.private)))


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_a_server_that_fails_within_a_pass(web, long_files, format):
    web.files["data"] = encoded(DATA, format)
    data = bh.read(f"{web.private}/data?{SIGNED}")
    web.is_broken = True
    assert "status 500" in failure(lambda: slope(data))


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda url: bh.read(Path(url)), "Give it as text"),
        (bh.load, "Download it"),
        (lambda url: bh.ols("y ~ x", DATA).save(url), "Give a path"),
    ],
)
def test_an_address_where_only_a_path_will_do(web, use, message):
    assert message in failure(lambda: use(f"{web.private}/d.json?{SIGNED}"))


def test_an_address_in_the_place_of_the_formula(web):
    status, _, message = run_here(f"betahat fit '{web.private}/d.csv?{SIGNED}' example:mtcars")
    assert status == 2
    assert SECRET not in message


@pytest.mark.parametrize("module", ["fsspec", "aiohttp"])
def test_without_the_extra(web, monkeypatch, module):
    monkeypatch.setitem(sys.modules, module, None)
    assert "betahat[remote]" in failure(lambda: bh.read(f"{web.private}/d.csv?{SIGNED}"))


def test_a_file_address_is_a_path_that_no_output_replaces(tmp_path):
    DATA.write_csv(path := tmp_path / "my data.csv")
    assert "is an input" in run_here(f"betahat fit 'y ~ x' {path.as_uri()} -o '{path}'")[2]


def partitioned(store):
    for at, part in zip((2, 10, 11), DATA.iter_slices(100), strict=True):
        store.put(f"sales/year={at}/part.parquet", encoded(part, "parquet"))
    for key in ("_SUCCESS", "README.md", "_temporary/part.parquet", "year=2/.part.parquet.crc"):
        store.put(f"sales/{key}", b"not data")
    store.put("sales-old/part.parquet", encoded(DATA, "parquet"))


@pytest.mark.parametrize("key", ["sales", "sales/", "sales/*", "sales/**/*.parquet"])
def test_folders_and_globs_follow_the_rules_of_a_disk(store, key):
    partitioned(store)
    found = store.read(key).to_polars()
    assert found.drop("year").equals(DATA)
    assert found["year"].to_list() == [2] * 100 + [10] * 100 + [11] * 100


def test_a_long_key_is_streamed_and_watched(store, long_files):
    store.put("d.csv", encoded(DATA, "csv"))
    close(slope(data := store.read("d.csv")), SLOPE)
    store.put("d.csv", encoded(DATA.reverse(), "csv"))
    assert "has changed" in failure(lambda: slope(data))


def test_absent_keys_and_logged_tables_are_refused(store):
    partitioned(store)
    assert "no data file in" in failure(lambda: store.read("sails"))
    store.put("sales/_delta_log/0.json", b"{}")
    for key in ("sales", "sales/year=2"):
        assert "Delta Lake" in failure(lambda key=key: store.read(key))


@pytest.mark.parametrize("store", ["s3"], indirect=True)
def test_s3_on_dask_and_on_the_command_line(store, long_files, workers):
    partitioned(store)
    close(slope(store.read("sales"), scheduler=workers), SLOPE)
    flags = " ".join(f"--storage-option {name}={value}" for name, value in store.options.items())
    status, checked, _ = run_here(f"betahat check 'y ~ x' {store.root}/sales-old {flags}")
    assert status == 0
    assert store.root in checked
    assert SECRET not in checked


@pytest.mark.parametrize(
    "given",
    [
        "me:SECRET@127.0.0.1:9/a.csv?sig=SECRET",
        "me:SECRET/x@localhost/a.csv",
        "SECRET@127.0.0.1/a.csv",
        "127.0.0.1:9/a.csv?sig=SECRET",
    ],
)
def test_an_address_without_its_scheme_keeps_its_credentials_unsaid(given):
    with pytest.raises(bh.DataError, match=r"a\.csv'\. An address starts with") as error:
        bh.ols("y ~ x", given)
    assert "SECRET" not in repr(error.value)
    with pytest.raises(bh.BetahatError) as misplaced:
        bh.load(given)
    assert "SECRET" not in str(misplaced.value)
