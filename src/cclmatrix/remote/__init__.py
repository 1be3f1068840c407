"""Everything that crosses the network. Start with `http.py`, the one HTTP client.

GitHub: `hosts.py` (API address and token), `github.py` (the client), `links.py`, `runs.py`,
`archive.py`, `refs.py` and `oidc.py`.
Wheels: `index.py` reads a package index, `published.py` checks a plan against its indexes, and
`wheels.py` does so offline. `settings.py` reads pip's configuration, proxies and certificates.
"""
