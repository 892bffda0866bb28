FROM scratch
COPY . /all
COPY *.txt /matched/
