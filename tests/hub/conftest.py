"""A stand-in for the Hugging Face Hub on loopback, which the real client talks to."""

import base64
import hashlib
import json
import os
import re
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import pytest
import yaml
from huggingface_hub import constants

TOKEN = "hf_stand_in_token"
REPO = r"([^/]+/[^/]+)"
HUB_ID = r"(?:[\w-]+/)?[\w.-]+"


@dataclass
class Repository:
    private: bool
    branches: dict = field(default_factory=lambda: {"main": "0" * 40})
    commits: dict = field(default_factory=lambda: {"0" * 40: {}})

    def sha(self, revision):
        return self.branches.get(revision, revision)

    def files(self, revision="main"):
        return self.commits[self.sha(revision)]

    def commit(self, branch, files):
        sha = f"{len(self.commits):040x}"
        self.commits[sha] = self.files(branch) | files
        self.branches[branch] = sha
        return sha


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.token = TOKEN
        self.repositories, self.large_files = {}, {}
        self.read_only, self.failing_branches = set(), set()
        self.busy = {}  # a part of a path: the status and Retry-After of each next request for it
        self.commits_may_pass = threading.Event()
        self.commits_may_pass.set()

    def host(self, repo_id, folder):
        self.repositories[repo_id] = Repository(private=False)
        self.repositories[repo_id].commit("main", {path.name: path.read_bytes() for path in folder.iterdir()})

    def environment(self, home):
        """For a process that knows no other Hub, token or cache."""
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        return inherited | {"HF_ENDPOINT": self.url, "HF_TOKEN": TOKEN, "HF_HOME": str(home), "HF_HUB_DISABLE_XET": "1"}


class Handler(BaseHTTPRequestHandler):
    def handle_request(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.command != "PUT" and self.headers.get("Authorization") != f"Bearer {TOKEN}":
            return self.reply({"error": "Invalid credentials"}, 401)
        for part, answers in self.server.busy.items():
            if part in self.path and answers:
                status, wait = answers.pop(0)
                return self.reply({"error": "Slow down"}, status, {"Retry-After": wait})
        for pattern, route in self.routes.items():
            if match := re.fullmatch(pattern, f"{self.command} {unquote(urlsplit(self.path).path)}"):
                try:
                    return route(self, *match.groups())
                except KeyError:
                    return self.reply({"error": "Not found"}, 404, {"X-Error-Code": "RepoNotFound"})
        return self.reply({"error": "Not found"}, 404, {"X-Error-Code": "EntryNotFound"})

    do_GET = do_HEAD = do_POST = do_PUT = handle_request

    def log_message(self, *_):
        pass

    def reply(self, content, status=200, headers=None):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), "Content-Type": "application/json", **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def create_repository(self):
        request = json.loads(self.body)
        repo_id = f"{request['organization'] or 'me'}/{request['name']}"
        status = 409 if repo_id in self.server.repositories else 200
        self.server.repositories.setdefault(repo_id, Repository(private=request.get("visibility") == "private"))
        self.reply({"url": f"{self.server.url}/{repo_id}"}, status)

    def check_card(self):
        errors = card_errors(json.loads(self.body)["content"])
        self.reply({"errors": [{"message": error} for error in errors]}, 400 if errors else 200)

    def check_access(self, repo_id):
        self.reply({}, 403 if repo_id in self.server.read_only else 200)

    def create_branch(self, repo_id, branch):
        branches = self.server.repositories[repo_id].branches
        status = 409 if branch in branches else 200
        branches.setdefault(branch, branches["main"])
        self.reply({}, status)

    def choose_upload_modes(self):
        paths = [file["path"] for file in json.loads(self.body)["files"]]
        modes = {path: "lfs" if path.endswith(".safetensors") else "regular" for path in paths}
        self.reply({"files": [{"path": path, "uploadMode": modes[path], "shouldIgnore": False} for path in paths]})

    def place_large_files(self):
        objects = json.loads(self.body)["objects"]
        for large_file in objects:
            large_file["actions"] = {"upload": {"href": f"{self.server.url}/large/{large_file['oid']}"}}
        self.reply({"objects": objects})

    def store_large_file(self, oid):
        self.server.large_files[oid] = self.body
        self.reply({})

    def commit(self, repo_id, branch):
        if branch in self.server.failing_branches or not self.server.commits_may_pass.wait(timeout=30):
            return self.reply({"error": "Out of order"}, 500)
        _, *entries = (json.loads(line)["value"] for line in self.body.splitlines())
        files = {
            entry["path"]: self.server.large_files[entry["oid"]]
            if "oid" in entry
            else base64.b64decode(entry["content"])
            for entry in entries
        }
        sha = self.server.repositories[repo_id].commit(branch, files)
        return self.reply({"commitUrl": f"{self.server.url}/{repo_id}/commit/{sha}", "commitOid": sha})

    def describe(self, repo_id, revision):
        repository, revision = self.server.repositories[repo_id], revision or "main"
        siblings = [{"rfilename": name} for name in repository.files(revision)]
        self.reply({"id": repo_id, "sha": repository.sha(revision), "siblings": siblings})

    def list_files(self, repo_id, revision):
        files = self.server.repositories[repo_id].files(revision)
        self.reply(
            [{"type": "file", "path": name, "size": len(files[name]), "oid": digest(files[name])} for name in files]
        )

    def download(self, repo_id, revision, name):
        repository = self.server.repositories[repo_id]
        headers = {"X-Repo-Commit": repository.sha(revision)}
        content = repository.files(revision).get(name)
        if content is None:
            return self.reply({"error": "Not found"}, 404, headers | {"X-Error-Code": "EntryNotFound"})
        return self.reply(content, headers=headers | {"ETag": digest(content)})

    routes = {  # noqa: RUF012
        "POST /api/repos/create": create_repository,
        "POST /api/validate-yaml": check_card,
        f"GET /api/models/{REPO}/auth-check/write": check_access,
        f"POST /api/models/{REPO}/branch/(.+)": create_branch,
        "POST /api/models/.+/preupload/.+": choose_upload_modes,
        r"POST /.+\.git/info/lfs/objects/batch": place_large_files,
        "PUT /large/(.+)": store_large_file,
        f"POST /api/models/{REPO}/commit/(.+)": commit,
        f"GET /api/models/{REPO}(?:/revision/(.+))?": describe,
        f"GET /api/models/{REPO}/tree/([^/]+)": list_files,
        f"(?:GET|HEAD) /{REPO}/resolve/([^/]+)/(.+)": download,
    }


def card_errors(card):
    metadata = yaml.safe_load(card.split("\n---\n")[0]) if card.startswith("---\n") else {}
    results = [result for model in metadata.get("model-index", []) for result in model["results"]]
    bases = metadata.get("base_model", [])
    ids = [("dataset.type", result["dataset"]["type"]) for result in results]
    ids += [("base_model", base) for base in (bases if isinstance(bases, list) else [bases])]
    return [f"{key} fails to match the pattern: {id}" for key, id in ids if not re.fullmatch(HUB_ID, id, re.ASCII)]


def digest(content):
    return hashlib.sha1(content).hexdigest()


@pytest.fixture
def hub(monkeypatch, tmp_path):
    """The stand-in, with this process's new `HfApi` clients pointed at it."""
    with Hub() as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("HF_TOKEN", TOKEN)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", str(tmp_path / "no-token"))
        downloads = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, server.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", downloads)
        monkeypatch.setattr(constants, "ENDPOINT", server.url)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_XET", True)
        yield server
        server.shutdown()
