"""What only the fake does."""

from cowfold.memory import Memory
from target import Case


class Fake(Case):
    def test_the_most_exact_handler_answers_and_the_calls_are_recorded(self):
        provider = Memory({"git status": "whole", "git": "word", "*": "any"})
        box = self.sandbox(provider=provider)
        answers = [box.run(line).stdout for line in ("git status", "git log", "ls")]
        assert answers == ["whole", "word", "any"]
        assert [method for method, _ in provider.calls] == ["create", "run", "run", "run"]

    def test_each_sandbox_has_its_own_copy_of_the_files_which_handlers_change(self):
        provider = Memory({"make": lambda ask: ask.files.write("in", ask.files.read("in") + b"b")},
                          files={"in": "a"})
        one, two = self.sandbox(provider=provider), self.sandbox(provider=provider)
        assert one.run("make").ok
        assert (one.files.read("in"), two.files.read("in")) == (b"ab", b"a")

    def test_the_exception_of_a_handler_reaches_the_test(self):
        box = self.sandbox(provider=Memory({"a": lambda _: 1 / 0, "b": lambda _: box.run("c")}))
        self.assertRaises(ZeroDivisionError, box.run, "a")
        with self.fails("unsupported", "cannot block"):
            box.run("b")

    def test_an_answer_of_the_wrong_type_is_named(self):
        with self.fails("invalid_argument", "gave a dict"):
            self.sandbox(provider=Memory({"a": {"exit_code": 1}})).run("a")

    def test_what_it_cannot_imitate_is_unsupported(self):
        box = self.sandbox()
        for call in box.diff, box.apply, lambda: box.git.clone("https://example.test/a.git"):
            with self.fails("unsupported"):
                call()
