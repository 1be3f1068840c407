import base64
import html
import json
import re
import shlex
import string
import subprocess
from urllib.parse import quote, quote_plus
from xml.sax.saxutils import quoteattr

import pytest
import yaml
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


TOKEN = "fake_Pat/K7MD+bPx 'é\"<&>$_" + "Q7xw9" * 14
QUOTINGS = [
    *(quote, quote_plus, html.escape, shlex.quote, re.escape, ascii, yaml.safe_dump),
    lambda text: quote(quote(text, safe=""), safe=""),
    lambda text: json.dumps(json.dumps(text)),
    lambda text: repr(text.encode()),
    lambda text: subprocess.check_output(["bash", "-c", 'printf %q "$1"', "-", text], text=True),
]


@pytest.mark.parametrize("encode", QUOTINGS)
def test_quoting_does_not_hide_a_secret(encode):
    masked = masking(TOKEN).mask(encode(TOKEN))
    assert re.fullmatch(r"[b$\\\"']*\*\*\*[\\\"'\n]*", masked)


@pytest.mark.parametrize("before", ["", "u:", "user:", "abc:"])
@pytest.mark.parametrize(
    "encode",
    [
        lambda raw: base64.encodebytes(raw).decode(),
        lambda raw: base64.urlsafe_b64encode(raw).decode(),
        lambda raw: quote(base64.b64encode(raw)),
        lambda raw: json.dumps(base64.encodebytes(raw).decode()),
        lambda raw: "\r\n  ".join(re.findall(".{1,64}", base64.b64encode(raw).decode())),
    ],
)
def test_base64_is_masked_at_any_offset_and_wrapped_and_in_pieces(before, encode, tmp_path):
    secrets, text = masking(TOKEN), encode(f"{before}{TOKEN}\n".encode())
    masked = secrets.mask(text)
    assert re.fullmatch(r".{0,8}\*\*\*.{0,12}\n?", masked)
    for cut in range(len(text)):
        if text[cut - 1] not in "\\r\r":  # within a line break, which no program writes in halves
            shown, held = secrets.mask_start(text[:cut])
            assert shown + secrets.mask(held + text[cut:]) == masked
    (tmp_path / "file").write_text(text)
    secrets.mask_file(tmp_path / "file")
    assert (tmp_path / "file").read_text() == masked


def test_secrets_that_overlap_are_both_masked_whole():
    assert masking("abcdef", "defghi").mask("<abcdefghi>") == "<***>"


def test_a_whole_line_is_shown_at_once():
    secrets = masking(TOKEN)
    for letter in string.ascii_letters:
        assert secrets.mask_start(f"line {letter}\n") == (f"line {letter}\n", "")
