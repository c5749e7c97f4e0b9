import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import pytest

from onnxruntime_test.manual import pages

pytestmark = pytest.mark.peer

LONG = "word " * 300


@pytest.fixture
def service():
    from huggingface_hub import snapshot_download

    files = ["onnx/model.onnx", "tokenizer.json"]
    folder = snapshot_download("Xenova/all-MiniLM-L6-v2", allow_patterns=files)
    command = [sys.executable, pages.ROOT / "examples/embedding_service.py", folder, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.pid, int(process.stdout.readline().split()[-1])
        finally:
            process.terminate()


def test_it_embeds_and_refuses_within_400_mib(service):
    pid, port = service

    def post(body):
        connection = HTTPConnection("127.0.0.1", port, timeout=120)
        connection.request("POST", "/", json.dumps(body))
        response = connection.getresponse()
        return response.status, json.load(response)

    cat, kitten, taxes = np.array(post(["A cat sleeps.", "The kitten naps.", "Taxes rose."])[1])
    assert cat @ kitten > 0.5 > cat @ taxes
    assert post({"text": "?"})[0] == 400

    status, refusal = post([LONG] * 256)
    assert status == 413
    with ThreadPoolExecutor() as clients:
        replies = clients.map(post, [[LONG] * refusal["largest_batch"]] * 2)
    assert [status for status, _ in replies] == [200, 200]
    (peak,) = re.findall(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    print(f"peak: {int(peak) >> 10} MiB")
    assert int(peak) << 10 < 400 << 20
