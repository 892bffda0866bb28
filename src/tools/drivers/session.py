"""What run_code runs in a sandbox's Python 3 for a session. keeper/interpreter.h has the protocol.

The answer is {"value": TEXT or null, "images": [BASE64, or null for one that there is no room for]}
"""

# flake8: noqa: E402
import sys

# The project may have a json.py or a token.py of its own.
search_path = sys.path[:]
sys.path[:] = filter(None, sys.path)

import ast
import binascii
import importlib
import io
import json
import linecache
import os
import signal
import traceback
import types
from typing import Any, Callable, List, Optional

sys.path[:] = search_path

PIECE = 4000
VALUE_MOST = 32 << 10
IMAGE_BYTES_MOST = 5 << 20
AWAIT_FLAG = getattr(ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0)
COROUTINE_FLAG = 0x80
BACKEND = "cowfold_figures"


class Figures:
    """Collects matplotlib's figures. It is a finder of modules, to see pyplot being imported."""

    def __init__(self) -> None:
        self.images: List[Optional[str]] = []

    def find_spec(self, name: str, *_: object) -> None:
        if name != "matplotlib.pyplot":
            return
        agg = importlib.import_module("matplotlib.backends.backend_agg")
        backend = sys.modules[BACKEND] = types.ModuleType(BACKEND)
        vars(backend).update(FigureCanvas=agg.FigureCanvasAgg, show=self.show)
        sys.modules["matplotlib"].rcParams["backend"] = "module://" + BACKEND

    def add(self, data: bytes) -> None:
        text = binascii.b2a_base64(data).decode().strip()
        used = sum(len(image or "") for image in self.images)
        self.images.append(text if used + len(text) <= IMAGE_BYTES_MOST else None)

    def show(self, *_: object, **__: object) -> None:
        pyplot = sys.modules.get("matplotlib.pyplot")
        if not pyplot:
            return
        try:
            for number in pyplot.get_fignums():
                self.draw(pyplot.figure(number))
        finally:
            pyplot.close("all")

    def draw(self, figure: Any) -> None:
        png = io.BytesIO()
        figure.savefig(png, format="png", bbox_inches="tight")
        self.add(png.getvalue())

    def show_value(self, value: Any) -> None:
        module, pyplot = sys.modules.get("matplotlib.figure"), sys.modules.get("matplotlib.pyplot")
        if module and isinstance(value, module.Figure):
            if pyplot:
                pyplot.close(value)
            self.draw(value)
        elif hasattr(type(value), "_repr_png_"):
            data = value._repr_png_()
            if isinstance(data, bytes):
                self.add(data)


class Session:
    def __init__(self) -> None:
        self.names = vars(sys.modules["__main__"])
        self.figures = Figures()
        self.calls = 0
        self.running = False
        self.value: Optional[str] = None
        self.loop: Any = None

    def interrupt(self, *_: object) -> None:
        if self.running:
            raise KeyboardInterrupt

    def execute(self, code: types.CodeType) -> Any:
        result = eval(code, self.names)
        if not code.co_flags & COROUTINE_FLAG:
            return result
        self.loop = self.loop or importlib.import_module("asyncio").new_event_loop()
        task = self.loop.create_task(result)
        try:
            return self.loop.run_until_complete(task)
        finally:
            task.cancel()

    def evaluate(self, source: str) -> None:
        self.calls += 1
        name = "<call %d>" % self.calls
        linecache.cache[name] = (len(source), None, source.splitlines(True), name)
        importlib.invalidate_caches()
        tree: Any = compile(source, name, "exec", ast.PyCF_ONLY_AST | AWAIT_FLAG)
        has_value = tree.body and isinstance(tree.body[-1], ast.Expr)
        last = has_value and ast.Expression(tree.body.pop().value)
        self.execute(compile(tree, name, "exec", AWAIT_FLAG))
        value = self.execute(compile(last, name, "eval", AWAIT_FLAG)) if last else None
        if value is not None:
            self.value = shorten(repr(value))
            self.figures.show_value(value)

    def attempt(self, step: Callable[[], None]) -> int:
        """Returns an exit code, as the end of a script would."""
        try:
            try:
                self.running = True
                step()
            finally:
                self.running = False
        except SystemExit as request:
            if request.code is None or isinstance(request.code, int):
                return (request.code or 0) & 0xff
            print(request.code, file=sys.__stderr__)
            return 1
        except BaseException as error:
            report(error)
            return 1
        return 0


def shorten(text: str) -> str:
    half = VALUE_MOST // 2
    if len(text) <= VALUE_MOST:
        return text
    return "%s\n[... %d characters omitted ...]\n%s" % (
        text[:half], len(text) - VALUE_MOST, text[-half:])


def report(error: BaseException) -> None:
    told = traceback.TracebackException.from_exception(error)
    told.stack[:] = [frame for frame in told.stack if frame.filename != "<session>"]
    print("".join(told.format()), end="", file=sys.__stderr__)


def serve() -> None:
    requests, answers, errors, pid = open(os.dup(0), "rb"), os.dup(1), os.dup(2), os.getpid()
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    session = Session()
    signal.signal(signal.SIGINT, session.interrupt)
    sys.meta_path.insert(0, session.figures)
    for header in requests:
        token, length = header.split()
        source = requests.read(int(length)).decode(errors="replace")
        session.value = None
        status = session.attempt(lambda: session.evaluate(source))
        # The code has forked, and this is the child.
        if os.getpid() != pid:
            os._exit(status)
        status = max(status, session.attempt(session.figures.show))
        session.attempt(lambda: None if sys.stdout.closed else sys.stdout.flush())
        answer = json.dumps({"value": session.value, "images": session.figures.images}).encode()
        session.figures.images = []
        for at in range(0, len(answer), PIECE):
            os.write(answers, b"\0%s+%s\n" % (token, answer[at:at + PIECE]))
        for stream in errors, answers:
            os.write(stream, b"\0%s=%d\n" % (token, status))


serve()
