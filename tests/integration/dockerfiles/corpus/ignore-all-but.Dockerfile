FROM base
COPY . /all
RUN --mount=target=/context find /context | sort >/mounted
