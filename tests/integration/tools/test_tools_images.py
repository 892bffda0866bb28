"""view_image."""

import base64
import io
import os

import PIL.Image

from harness.mcp import tool_payload
from harness.sdk import SdkClient, every_sdk

MOST = 3840 << 10


def drawn(kind, size=(33, 21), mode="RGB", **options):
    saved = io.BytesIO()
    PIL.Image.new(mode, size).save(saved, kind, **options)
    return saved.getvalue()


def put(client, path, data):
    client.call("write_file", path=path, content=base64.b64encode(data).decode(), encoding="base64")


def view(client, path):
    result = client.call_raw("view_image", {"path": path})
    _, image = result["content"]
    return tool_payload("view_image", result), image["mimeType"], base64.b64decode(image["data"])


def test_each_format_is_known_by_its_bytes(server):
    for kind, options in [("png", {}), ("gif", {}), ("jpeg", {}), ("jpeg", {"progressive": True}),
                          ("webp", {}), ("webp", {"lossless": True}), ("webp", {"mode": "RGBA"})]:
        data = drawn(kind, **options)
        put(server, "plot.txt", data)
        assert view(server, "plot.txt") == (
            {"path": "plot.txt", "mimeType": f"image/{kind}", "size": len(data), "width": 33,
             "height": 21}, f"image/{kind}", data)


@every_sdk
def test_an_official_client_gets_the_largest_image_from_anywhere(cowfold, sdk):
    data = (drawn("png") + os.urandom(MOST))[:MOST]
    with SdkClient(cowfold, sdk, "--default-image", "busybox", "--max-result", "4k") as client:
        put(client, "a.png", data)
        client.sh("mv a.png /tmp/a.png; ln -s /tmp/a.png link")
        assert view(client, "/tmp/a.png")[2] == view(client, "link")[2] == data


def test_what_clients_could_not_show_is_refused(server):
    put(server, "wide", drawn("png", (8001, 1)))
    put(server, "short", drawn("jpeg")[:40])
    put(server, "over", drawn("png"))
    server.sh(f"cp over huge; truncate -s {MOST + 1} over; truncate -s 5G huge; mkfifo pipe; "
              "echo '<svg/>' >a.svg; : >empty")
    for path, why in [("wide", "8001 by 1"), ("over", "3.75 MiB"), ("huge", "3.75 MiB"),
                      ("a.svg", "not a PNG"), ("empty", "not a PNG"), ("short", "not a PNG"),
                      ("pipe", "not a regular"), ("/dev/zero", "not a regular"),
                      ("/etc", "not a regular"), ("none", "cannot view 'none': No such file")]:
        assert why in server.refuse("view_image", path=path)["message"]


def test_it_has_only_the_workloads_privileges(cowfold):
    cowfold("create", "--name", "box", "--user", "1000", "busybox")
    cowfold("exec", "--user", "0", "box", "sh", "-c", "umask 77; echo GIF89a1111 >/tmp/private")
    refusal = cowfold.mcp().refuse("view_image", sandboxId="box", path="/tmp/private")
    assert "Permission denied" in refusal["message"]
    cowfold("rm", "-f", "box")
