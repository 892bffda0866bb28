# syntax=docker/dockerfile:1
# check=skip=all
# escape=`
FROM base
MAINTAINER Some One <one@example.com>
LABEL a=1 `
    b=2
