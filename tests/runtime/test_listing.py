"""Folders as people leave them: made in a console, and with odd files in them."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest
from click.testing import CliRunner
from obstore.store import LocalStore

import ctsid
from ctsid.cli import main
from ctsid.runtime.commits import Commits
from ctsid.runtime.files import Files
from ctsid.runtime.runs import Run
from tests.runtime import toy

LATIN_1 = os.fsdecode(b"caf\xe9.txt")
OBJECTS = {"incoming/": 0, "incoming/a.csv": 9, "incoming/old/": 0, "fresh/": 0, "fresh/commits/": 0}


class Bucket(BaseHTTPRequestHandler):
    """Lists `OBJECTS` as S3 does. A key that ends in a slash is what "Create folder" writes."""

    def do_GET(self):
        query = {name: values[0] for name, values in parse_qs(urlsplit(self.path).query).items()}
        prefix, entries = query.get("prefix", ""), set()
        for key in filter(lambda key: key.startswith(prefix), OBJECTS):
            folder, slash, _ = key.removeprefix(prefix).partition("/")
            entries.add(
                f"<CommonPrefixes><Prefix>{prefix}{folder}/</Prefix></CommonPrefixes>"
                if slash and "delimiter" in query
                else f"<Contents><Key>{key}</Key><Size>{OBJECTS[key]}</Size><ETag>1</ETag>"
                "<LastModified>2020-01-01T00:00:00Z</LastModified></Contents>"
            )
        self.send_response(200 if "list-type" in query else 404)
        self.end_headers()
        self.wfile.write(f"<ListBucketResult>{''.join(sorted(entries))}</ListBucketResult>".encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def bucket(monkeypatch):
    with ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield "s3://lab"
        server.shutdown()


def test_a_consoles_folder_is_not_a_data_file(bucket):
    assert list(Files(f"{bucket}/incoming").versions("*")) == ["a.csv"]


def test_a_consoles_empty_folder_is_free_for_a_run(bucket):
    assert Run.find(f"{bucket}/fresh") is None
    with pytest.raises(ctsid.InputError, match="not a ctsid run"):
        Run.find(f"{bucket}/incoming")


@pytest.mark.parametrize(("name", "pattern"), [("Icon\r", "*"), ("Thumbs.db", "*"), (LATIN_1, "*.csv")])
def test_an_odd_neighbour_does_not_stop_a_refit(tmp_path, name, pattern):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / name).touch()
    (tmp_path / "in/gone.csv").symlink_to("nowhere")
    toy.write_record(tmp_path / "in/a.csv")
    options = {"kind": "toy", "input": "u", "output": "y", "pattern": pattern, "workers": 0}
    assert ctsid.refit(tmp_path / "in", run=tmp_path / "run", **options).files == ("a.csv",)


def test_a_folder_with_only_an_odd_name_is_someone_elses(tmp_path):
    (tmp_path / LATIN_1).touch()
    with pytest.raises(ctsid.InputError, match="not a ctsid run"):
        Run.find(tmp_path)


def test_an_odd_name_is_listed_and_can_be_stored(tmp_path):
    (tmp_path / LATIN_1).touch()
    seen = Files(tmp_path).versions("*")
    Commits(Files(tmp_path)).commit(("seen",), dict[str, str], seen)
    assert list(seen) == [LATIN_1] and Commits(Files(tmp_path)).load(("seen",), dict[str, str]) == seen


def test_a_files_tag_is_the_one_that_earlier_refits_stored(tmp_path):
    (tmp_path / "a.csv").write_text("u,y")
    [entry] = LocalStore(tmp_path).list_with_delimiter()["objects"]
    assert Files(tmp_path).versions("*") == {"a.csv": f"{entry['e_tag']} {entry['size']}"}


def test_what_a_killed_writer_left_does_not_take_the_place(start, tmp_path):
    (tmp_path / "run.json#1").write_text("{")
    assert start(tmp_path).run == str(tmp_path)


def states(folder):
    done = CliRunner().invoke(main, ["runs", str(folder), "--json"], catch_exceptions=False)
    return {run["run"].rpartition("/")[2]: run["state"] for run in json.loads(done.stdout)["runs"]}


def test_runs_are_listed_beside_odd_names(start, tmp_path):
    start(tmp_path / "run")
    (tmp_path / "Icon\r").touch()
    (tmp_path / LATIN_1).mkdir()
    (tmp_path / LATIN_1 / "notes").touch()
    assert states(tmp_path) == {"run": "finished"}


@pytest.mark.parametrize("file", ["commits/result.json", "arrays.zarr/result.*/*/c.0.0", "commits/data.json"])
def test_a_run_that_does_not_open_is_not_called_finished(start, tmp_path, file):
    start(tmp_path / "whole"), start(tmp_path / "cut")
    [path] = (tmp_path / "cut").glob(file)
    path.write_bytes(path.read_bytes()[:-8])
    assert states(tmp_path) == {"whole": "finished", "cut": "unreadable"}
    start(tmp_path / "cut")
    assert states(tmp_path)["cut"] == "finished"
