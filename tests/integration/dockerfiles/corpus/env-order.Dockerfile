FROM configured
ENV abc=hello z=1 a=2
ENV abc=bye def=$abc
ENV ghi=$abc PATH=/opt/bin:$PATH INHERITED=${INHERITED}-more
ENV twice=1 twice=2
