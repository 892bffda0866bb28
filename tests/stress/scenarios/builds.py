"""A Dockerfile's build."""

from harness.building import layers, write_context

from .base import Scenario


class Build(Scenario):
    """No step that a blow spoiled may reach the image, or the cache that the next build uses."""

    DOCKERFILE = """FROM busybox AS first
COPY d /d
RUN cat /d/a >/made && rm /bin/vi
FROM first
COPY --from=first --chown=1 /made /again
"""

    def prepare(self):
        self.context = write_context(self.cowfold, self.DOCKERFILE, {
            "d/a": "whole", "d/secret": "left out", ".dockerignore": "d/secret\n"})

    def command(self):
        return ["build", "--network", "none", "-t", "made", self.context]

    def check(self):
        if not self.succeeded:
            self.cowfold(*self.command())
        self.same("layers", {(number, path): content
                             for number, layer in enumerate(layers(self.cowfold)[1:])
                             for path, content in layer.items()})
        assert self.seen["layers"][2, "again"] == b"whole"
