FROM base
ADD http://files.example.com/path/notes.txt /named
ADD http://files.example.com/path/notes.txt?query=1 /inferred/
ADD --chown=app --chmod=640 http://files.example.com/plain.tar /not-unpacked/
