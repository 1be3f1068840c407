"""A GitHub Enterprise Server on the loopback address. Replies follow GitHub's OpenAPI description.

with FakeGitHub() as github:
    github.add_repository("acme/ci").add_file("main", "a.yml", "on: push")
    github.sign_in(monkeypatch)  # or pass github.env to a subprocess
"""

import base64
from itertools import count
from urllib.parse import urlencode

import pytest
from support.loopback import Answer, Loopback, json_answer

TOKEN = "ghs_loopbackToken0123456789"
API = "/api/v3"
CREATED = "2024-03-01T09:00:00Z"
GITHUB_VARIABLES = (
    "GH_HOST",
    "GH_TOKEN",
    "GH_ENTERPRISE_TOKEN",
    "GITHUB_API_URL",
    "GITHUB_ENTERPRISE_TOKEN",
    "GITHUB_SERVER_URL",
    "GITHUB_TOKEN",
)


def refusal(status, message, headers=None):
    body = {
        "message": message,
        "documentation_url": "https://docs.github.com/rest",
        "status": str(status),
    }
    return json_answer(body, status, headers)


@pytest.fixture(name="github")
def signed_in_github(monkeypatch):
    with FakeGitHub() as github:
        github.sign_in(monkeypatch)
        yield github


class FakeGitHub(Loopback):
    page_size = 100

    def __init__(self):
        super().__init__()
        self.api = self.url + API
        self.storage = Loopback()  # another origin, as GitHub's blob storage is
        self.repositories = {}
        self.ids = count(1001)

    def __enter__(self):
        self.storage.__enter__()
        return super().__enter__()

    def __exit__(self, *error):
        self.storage.__exit__(*error)
        super().__exit__(*error)

    @property
    def env(self):
        """Makes this the default host, with its token, and blanks any real one."""
        ours = {"GITHUB_SERVER_URL": self.url, "GITHUB_API_URL": self.api, "GITHUB_TOKEN": TOKEN}
        return dict.fromkeys(GITHUB_VARIABLES, "") | ours

    def sign_in(self, monkeypatch):
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)

    def add_repository(self, name, *, private=False, created_at=CREATED):
        self.repositories[name] = FakeRepository(self, name, private, created_at)
        return self.repositories[name]

    def answer(self, request):
        credentials = request.headers.get("Authorization")
        if credentials not in (None, f"Bearer {TOKEN}"):
            return refusal(401, "Bad credentials")
        repository = self.repositories.get("/".join(request.path.split("/")[4:6]))
        if repository and repository.private and not credentials:
            return self.not_found()
        return super().answer(request)

    def not_found(self):
        return refusal(404, "Not Found")

    def page(self, request, items, key=None):
        size = min(int(request.query.get("per_page", 30)), self.page_size)
        number = int(request.query.get("page", 1))
        shown = items[(number - 1) * size : number * size]
        headers = {}
        if number * size < len(items):
            following = urlencode({**request.query, "page": number + 1})
            headers["Link"] = f'<{self.url}{request.path}?{following}>; rel="next"'
        return json_answer({"total_count": len(items), key: shown} if key else shown, 200, headers)


class FakeRepository:
    def __init__(self, github, name, private, created_at):
        self.github, self.name, self.private = github, name, private
        self.path = f"{API}/repos/{name}"
        self.url = f"{github.url}/{name}"
        self.id, self.owner_id = next(github.ids), next(github.ids)
        self._files = {}
        self._releases = []
        self.json = {
            "id": self.id,
            "name": name.split("/")[1],
            "full_name": name,
            "owner": {"login": name.split("/")[0], "id": self.owner_id, "type": "Organization"},
            "private": private,
            "html_url": self.url,
        }
        self.route("", json_answer({**self.json, "created_at": created_at}))
        self.route("/releases", lambda request: github.page(request, self._releases))

    def add_ref(self, ref, commit, *, annotations=0):
        """`ref` is heads/NAME or tags/NAME; an annotated tag stands between it and the commit."""
        target = {"type": "commit", "sha": commit}
        for _ in range(annotations):
            sha = f"{next(self.github.ids):040x}"
            self.route(f"/git/tags/{sha}", json_answer({"sha": sha, "object": target}))
            target = {"type": "tag", "sha": sha}
        self.route(f"/git/ref/{ref}", json_answer({"ref": f"refs/{ref}", "object": target}))

    def add_release(self, tag, commit, *, draft=False, prerelease=False):
        self.add_ref(f"tags/{tag}", commit)
        self._releases.insert(0, {"tag_name": tag, "draft": draft, "prerelease": prerelease})

    def route(self, path, answer):
        self.github.routes[self.path + path] = answer

    def add_file(self, ref, path, text):
        self._files[ref, path] = text.encode()
        self.route(f"/contents/{path}", lambda request: self._contents(request, path))

    def _contents(self, request, path):
        ref = request.query.get("ref", "main")
        if (ref, path) not in self._files:
            return refusal(404, f"No commit found for the ref {ref}")
        content = self._files[ref, path]
        if "raw" in request.headers["Accept"]:
            return Answer(200, content)
        encoded = base64.encodebytes(content).decode()
        return json_answer({"type": "file", "encoding": "base64", "path": path, "content": encoded})
