import json
import shutil

import pytest
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer


@pytest.fixture(scope="session")
def java():
    if not shutil.which("java"):
        pytest.skip("needs Java")


@pytest.fixture(scope="session")
def official_tokens(java):
    """Texts to pycocoevalcap's tokens, joined by spaces."""

    def tokenize(texts):
        # Its tokenizer reads on into the next caption, so each is followed by the same one. And a carriage return
        # would shift every later caption to the wrong image.
        captions = {
            row: [{"caption": text.replace("\r", " ")}, {"caption": "The end"}] for row, text in enumerate(texts)
        }
        return [tokens for tokens, _ in PTBTokenizer().tokenize(captions).values()]

    return tokenize


@pytest.fixture(scope="session")
def stanford_rows(shared_data):
    return json.loads((shared_data / "stanford" / "paragraphs_v1.json").read_bytes())
