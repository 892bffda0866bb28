FROM configured
ENTRYPOINT ["new", "entry"]
