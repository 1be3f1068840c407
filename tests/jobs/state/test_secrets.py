import base64
import json
from urllib.parse import quote
from xml.sax.saxutils import quoteattr

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cclmatrix.jobs.state.secrets import Secrets, without_logins
from cclmatrix.report.escape import markdown_text

SECRET = 'p<a>ss "wörd"&\\1'


def masking(*values):
    secrets = Secrets()
    secrets.add(values)
    return secrets


@pytest.mark.parametrize(
    "encode",
    [
        str,
        repr,
        json.dumps,
        quoteattr,
        markdown_text,
        lambda s: quote(s, safe=""),
        lambda s: base64.b64encode(s.encode()).decode(),
    ],
)
def test_a_secret_is_masked_however_it_is_spelt(encode):
    assert masking(SECRET).mask(encode(SECRET)).strip("'\"=AEIMQUYcgkosw048") == "***"


def test_each_line_of_a_key_is_masked_alone():
    assert masking("first line\nsecond line\n").mask("> second line <") == "> *** <"


@given(st.lists(st.sampled_from(["abab", "ababc", "a", "b", "c", "\n"])), st.integers(1, 7))
def test_a_stream_is_masked_as_the_whole_would_be(words, size):
    secrets, text = masking("abab", "ababc", "bcca"), "".join(words)
    shown, held = "", ""
    for start in range(0, len(text), size):
        more, held = secrets.mask_start(held + text[start : start + size])
        shown += more
    assert shown + secrets.mask(held) == secrets.mask(text)


def test_undeclared_secrets_are_known_by_name_or_form():
    secrets = Secrets()
    secrets.add_likely(
        {
            "HF_TOKEN": "hf_0123456789",
            "AWS_SECRET_ACCESS_KEY": "wJalrXUtnFEMI",
            "PIP_INDEX_URL": "https://me:open%20sesame@example.com/simple",
            "TOKENIZERS_PARALLELISM": "not-a-secret",
            "TOKEN_FILE": __file__,
            "USE_TOKEN": "true",
        }
    )
    kept = f"not-a-secret {__file__} true"
    assert (
        secrets.mask(f"hf_0123456789 wJalrXUtnFEMI open%20sesame {kept}") == f"*** *** *** {kept}"
    )


def test_a_url_loses_its_login_and_keeps_its_commit():
    assert without_logins("https://me:a@b@example.com/x@abc") == "https://***@example.com/x@abc"


def test_files_are_masked_but_not_binaries_or_what_a_link_leads_to(tmp_path):
    original, link, binary = tmp_path / "original", tmp_path / "link", tmp_path / "binary"
    original.write_text(f"a {SECRET} b")
    link.symlink_to(original)
    binary.write_bytes(b"\0" + SECRET.encode())
    for path in (link, binary):
        masking(SECRET).mask_file(path)
    assert link.read_text() == "a *** b"
    assert SECRET in original.read_text()
    assert binary.read_bytes() == b"\0" + SECRET.encode()
