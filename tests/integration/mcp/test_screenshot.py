"""An agent looks at a page that it serves, with the host's Chromium and an official SDK client."""

import base64
import io

import PIL.Image
import pytest

from harness import as_identity
from harness.sdk import SdkClient

PAGE = """<body style="margin: 0; background: #ff0000"><script>
  document.write('<div style="width: 100px; height: 100px; background: #0000ff"></div>');
</script>"""


@as_identity("user")
@pytest.mark.images()
def test_a_page_served_inside_is_seen(cowfold):
    with SdkClient(cowfold, "2.x", "--default-image", "host") as client:
        client.call("write_file", path="index.html", content=PAGE)
        client.call("start_process", name="web", command="python3 -m http.server 8000", port=8000)
        # As in any container, Chromium cannot make a sandbox of its own.
        client.sh("chromium --headless --no-sandbox --window-size=640,480 --screenshot=page.png "
                  "http://localhost:8000/", timeoutMs=55000)
        _, block = client.call_raw("view_image", {"path": "page.png"})["content"]
    image = PIL.Image.open(io.BytesIO(base64.b64decode(block["data"]))).convert("RGB")
    assert image.size == (640, 480)
    assert [image.getpixel((x, 50)) for x in (50, 150)] == [(0, 0, 255), (255, 0, 0)]
